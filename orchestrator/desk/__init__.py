"""What people and programs do with Runs, the same on this machine and through a server."""
