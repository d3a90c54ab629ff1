{{- /* Applies a script Run in the first tenant's namespace, and waits for it to succeed. */}}
{{- with keys .Values.tenants | sortAlpha | first }}
{{- $name := printf "%s-test" $.Release.Name }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" | toJson }}
apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata: {name: {{ $name }}, namespace: {{ . }}, annotations: {{ $hook }}}
spec: {script: [echo it works]}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  annotations: {helm.sh/hook: test, helm.sh/hook-weight: "1", helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}
spec:
  {{- include "orchestrator.podBasics" $ | nindent 2 }}
  serviceAccountName: {{ $.Release.Name }}
  restartPolicy: Never
  activeDeadlineSeconds: 280
  containers:
    - name: wait
      {{- include "orchestrator.containerBasics" $ | nindent 6 }}
      workingDir: /var/run/secrets/kubernetes.io/serviceaccount
      command:
        - sh
        - -c
        - |
          run=https://kubernetes.default.svc/apis/orchestrator.dev/v1alpha1/namespaces/{{ . }}/runs/{{ $name }}
          status() { curl -s --cacert ca.crt -H "Authorization: Bearer `cat token`" $run | jq -e "$1"; }
          until status .status.finishedAt; do sleep 1; done
          status '.status | .message, .phase == "Succeeded"'
{{- end }}
