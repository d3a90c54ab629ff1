"""A Run's life cycle."""
