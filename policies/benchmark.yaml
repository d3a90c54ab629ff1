# For benchmark tasks, which expect root, a writable system, every program and the public internet.
# Only the container and the proxy stand in the way. Private addresses stay closed, and all is still on record.
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: benchmark}
spec:
  default: allow
  require: [noNetwork]
  permit: {root: true, writableRoot: true, allPrograms: true}
  network: {allow: ["*"], maxBytes: 20Gi}
  files:
    withhold: ["**/{.env,.env.*}", "**/*.{pem,key}", "**/id_{rsa,dsa,ecdsa,ed25519}*"]
