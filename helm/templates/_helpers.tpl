{{- define "orchestrator.labels" -}}
app.kubernetes.io/name: orchestrator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "orchestrator.sandboxNamespace" -}}
{{ .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- end }}

{{/* Takes the chart's context and an image's name. */}}
{{- define "orchestrator.image" -}}
{{- $chart := first . -}}
{{ with $chart.Values.images.registry }}{{ . }}/{{ end }}{{ last . }}:{{ $chart.Values.images.tag | default $chart.Chart.AppVersion }}
{{- end }}

{{- define "orchestrator.podBasics" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "orchestrator.containerBasics" -}}
image: {{ include "orchestrator.image" (list . "orchestrator") }}
imagePullPolicy: {{ .Values.images.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
