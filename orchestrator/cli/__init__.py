"""The orchestrator command."""
