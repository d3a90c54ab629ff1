# Reading and searching only. The kernel keeps the workspace unwritable; the result is the report.
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: read-only}
spec:
  extends: baseline
  default: deny
  files: {write: []}
  rules:
    - {name: scratch-files, decision: allow, tool: "{write_file,edit_file}", arguments: {path: "/tmp/*"}}
