"""The loop, its limits, and the verification of its result."""
