{{- $namespace := include "orchestrator.sandboxNamespace" . }}
{{- if or (hasKey .Values.tenants .Release.Namespace) (hasKey .Values.tenants $namespace) (eq $namespace .Release.Namespace) }}
{{- fail "the release's namespace, the sandbox namespace and each tenant's must all be different" }}
{{- end }}
{{- $sandboxes := merge (dict
  "namespace" $namespace
  "runtimeImage" (include "orchestrator.image" (list . "orchestrator"))
  "image" (include "orchestrator.image" (list . "orchestrator-sandbox"))
  "pullPolicy" .Values.images.pullPolicy
  "pullSecrets" .Values.images.pullSecrets) .Values.sandboxes }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "orchestrator.labels" . | nindent 4 }}
data:
  settings.json: {{ dict
    "namespace" .Release.Namespace
    "tenants" .Values.tenants
    "sandboxes" $sandboxes
    "runsPerReplica" .Values.runsPerReplica
    "uploads" .Values.uploads
    "leaseDuration" .Values.leaseDuration
    "manifests" "/etc/orchestrator" | toJson | quote }}
  manifests.yaml: |
    {{- range .Values.manifests }}
    ---
    {{- toYaml . | nindent 4 }}
    {{- end }}
