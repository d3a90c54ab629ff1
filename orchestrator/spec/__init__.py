"""The manifests, and how they are read."""
