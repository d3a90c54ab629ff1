"""Run untrusted agent tasks in sandboxes."""
