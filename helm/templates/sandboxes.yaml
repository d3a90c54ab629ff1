apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "orchestrator.sandboxNamespace" . }}
  labels:
    {{- include "orchestrator.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
# Policies only add up, so any other one in this namespace would open a way. Each sandbox tests for that.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: {{ include "orchestrator.sandboxNamespace" . }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
