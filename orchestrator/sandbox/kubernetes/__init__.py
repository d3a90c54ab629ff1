"""Sandboxes in restricted pods."""
