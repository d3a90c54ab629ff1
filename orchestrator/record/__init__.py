"""What happened in a Run: its events, their store, and their export."""
