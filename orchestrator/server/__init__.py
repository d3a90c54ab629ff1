"""The HTTP API, the web console and the MCP endpoint."""
