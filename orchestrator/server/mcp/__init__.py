"""The MCP endpoint, through which another agent works under our policy, limits and record."""
