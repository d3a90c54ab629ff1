"""The controller's side of a sandbox, and the backends that start one."""
