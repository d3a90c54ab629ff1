{{- define "orchestrator.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .chart.Release.Name }}-controller
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .chart.Release.Name }}-controller}
subjects: [{kind: ServiceAccount, name: {{ .chart.Release.Name }}, namespace: {{ .chart.Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ .chart.Release.Name }}-controller
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "orchestrator.labels" . | nindent 4 }}
{{- /* Cluster-wide only so that a Run outside every tenant can be told so. */}}
{{- include "orchestrator.binding" (dict "chart" . "kind" "ClusterRole") }}
rules:
  - {apiGroups: [orchestrator.dev], resources: [runs, policies, models, mcpservers, skills], verbs: [get, list, watch]}
  - {apiGroups: [orchestrator.dev], resources: [runs/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [{{ range list "runs" "policies" "models" "mcpservers" "skills" }}{{ . }}.orchestrator.dev, {{ end }}]
    verbs: [get]
{{- include "orchestrator.binding" (dict "chart" . "kind" "Role" "namespace" .Release.Namespace) }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get{{ if not .Values.signingKey.secretName }}, create{{ end }}]}
{{- include "orchestrator.binding" (dict "chart" . "kind" "Role" "namespace" (include "orchestrator.sandboxNamespace" .)) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete, deletecollection]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
{{- range $tenant, $_ := .Values.tenants }}
{{- include "orchestrator.binding" (dict "chart" $ "kind" "Role" "namespace" $tenant) }}
rules:
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get]}
  - {apiGroups: [orchestrator.dev], resources: [runs], verbs: [delete]}
{{- end }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels: {rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"}
rules:
  - {apiGroups: [orchestrator.dev], resources: [runs, policies, models, mcpservers, skills], verbs: [{{ $verbs }}]}
{{- end }}
---
# Not part of edit or admin: whoever submits a Run cannot also approve its calls, unless they are given this too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-approve
rules:
  - {apiGroups: [orchestrator.dev], resources: [runs], verbs: [get, list, watch]}
  - {apiGroups: [orchestrator.dev], resources: [runs/approval], verbs: [create]}
