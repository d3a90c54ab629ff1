"""Sandboxes made by bubblewrap, for Linux without a daemon."""
