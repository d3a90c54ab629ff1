"""Measures how much gets solved, and at what cost."""
