{{- $shared := .Values.database.secretName }}
{{- if and (gt (int .Values.replicas) 1) (not $shared) }}
{{- fail "more than one replica needs PostgreSQL: set database.secretName" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "orchestrator.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # With SQLite the old pod must let go of the volume first. Its Runs wait in their sandboxes meanwhile.
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ if $shared }}{maxSurge: 1, maxUnavailable: 0}{{ else }}{maxSurge: 0, maxUnavailable: 1}{{ end }}
  selector:
    matchLabels: {{- include "orchestrator.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "orchestrator.labels" . | nindent 8 }}
      annotations: {{ merge (dict
        "checksum/settings" (include (print .Template.BasePath "/settings.yaml") . | sha256sum)
        "prometheus.io/scrape" "true"
        "prometheus.io/port" "9090") .Values.podAnnotations | toJson }}
    spec:
      {{- include "orchestrator.podBasics" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "orchestrator.labels" . | nindent 14 }}
      containers:
        - name: controller
          {{- include "orchestrator.containerBasics" . | nindent 10 }}
          args: [serve, --settings, /etc/orchestrator/settings.json]
          ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 9090}]
          resources: {{ toJson .Values.resources }}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 1, failureThreshold: 300, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # An allowed git server must not be able to send the controller on to somewhere else.
            - {name: GIT_CONFIG_PARAMETERS, value: "'http.followRedirects=false'"}
            {{- with $shared }}
            - name: ORCHESTRATOR_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ . }}, key: {{ $.Values.database.secretKey }}}}
            {{- end }}
            {{- if .Values.signingKey.secretName }}
            - {name: ORCHESTRATOR_SIGNING_KEY, value: /etc/signing/{{ .Values.signingKey.secretKey }}}
            {{- end }}
            {{- $plain := dict
              "OTEL_EXPORTER_OTLP_ENDPOINT" .Values.otlp.endpoint
              "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" (ternary "SPAN_ONLY" "" .Values.otlp.captureContent)
              "http_proxy" .Values.proxy.http
              "https_proxy" .Values.proxy.https
              "no_proxy" .Values.proxy.noProxy }}
            {{- if .Values.caBundle.configMapName }}
            {{- range list "SSL_CERT_FILE" "GIT_SSL_CAINFO" "OTEL_EXPORTER_OTLP_CERTIFICATE" }}
            {{- $_ := set $plain . (printf "/etc/ca/%s" $.Values.caBundle.key) }}
            {{- end }}
            {{- end }}
            {{- range $name, $value := $plain }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- with .Values.otlp.headersSecretName }}
            - {name: OTEL_EXPORTER_OTLP_HEADERS, valueFrom: {secretKeyRef: {name: {{ . }}, key: headers}}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts:
            - {name: settings, mountPath: /etc/orchestrator}
            - {name: state, mountPath: /var/lib/orchestrator}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.signingKey.secretName }}
            - {name: signing, mountPath: /etc/signing}
            {{- end }}
            {{- if .Values.caBundle.configMapName }}
            - {name: ca, mountPath: /etc/ca}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name }}}}
        - {name: tmp, emptyDir: {}}
        {{- if $shared }}
        - {name: state, emptyDir: {}}
        {{- else }}
        - {name: state, persistentVolumeClaim: {claimName: {{ .Release.Name }}}}
        {{- end }}
        {{- with .Values.signingKey.secretName }}
        - {name: signing, secret: {secretName: {{ . }}}}
        {{- end }}
        {{- with .Values.caBundle.configMapName }}
        - {name: ca, configMap: {name: {{ . }}}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "orchestrator.labels" . | nindent 6 }}
{{- if not $shared }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.database.size }}}}
  {{- with .Values.database.storageClassName }}
  storageClassName: {{ . }}
  {{- end }}
{{- end }}
