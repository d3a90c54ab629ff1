"""The chart on a real cluster, with its own RBAC. The tests share one installation, and build on each other in order."""
