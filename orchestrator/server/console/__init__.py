"""The web console. Pages are rendered here, and need no build step and nothing from another host."""
