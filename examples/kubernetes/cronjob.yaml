# Creates a new Run every night. Apply it in a tenant's namespace, with any image that has kubectl.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nightly}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: create-runs}
rules: [{apiGroups: [orchestrator.dev], resources: [runs], verbs: [create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nightly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: create-runs}
subjects: [{kind: ServiceAccount, name: nightly}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nightly}
data:
  run.yaml: |
    apiVersion: orchestrator.dev/v1alpha1
    kind: Run
    metadata: {generateName: nightly-}
    spec:
      script: [python3 --version]
      ttlAfterFinished: 7d
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          serviceAccountName: nightly
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: create
              image: registry.k8s.io/kubectl:v1.34.3
              args: [create, -f, /nightly/run.yaml]
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              volumeMounts: [{name: run, mountPath: /nightly}]
          volumes: [{name: run, configMap: {name: nightly}}]
