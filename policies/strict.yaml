# The judge sees every call, and the Run starts only where the kernel gives every protection.
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: strict}
spec:
  extends: baseline
  default: judge
  require: [syscallFilter, fileRules, execTracking, supervisorShield, resourceLimits]
  rules:
    - {name: judge-everything, decision: judge, tool: "*", reason: The judge sees every call.}
