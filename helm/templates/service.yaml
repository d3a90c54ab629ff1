apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "orchestrator.labels" . | nindent 4 }}
spec:
  selector: {{- include "orchestrator.labels" . | nindent 4 }}
  ports: [{name: http, port: 8080, targetPort: http}, {name: metrics, port: 9090, targetPort: metrics}]
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $.Release.Namespace }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . }}
  {{- end }}
  {{- if .tlsSecretName }}
  tls: [{hosts: [{{ quote .host }}], secretName: {{ .tlsSecretName }}}]
  {{- end }}
  rules:
    - host: {{ required "ingress.host is required" .host | quote }}
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: {{ $.Release.Name }}, port: {name: http}}}}]
{{- end }}
{{- end }}
