"""Models, live and replayed."""
