"""Traffic out of a sandbox."""
