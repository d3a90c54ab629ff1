# Unpack, install and run an untrusted package to see what it does. Needs no judge.
# Anything may run inside the walls, there is no network, and every exec and connection is on record.
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: vet-package}
spec:
  extends: baseline
  default: allow
  unclear: deny
  require: [execTracking]
  rules:
    - name: no-transfers
      decision: deny
      programs: [curl, wget, nc, ncat, netcat, socat, ssh, scp, sftp, rsync, ftp, telnet]
      reason: A package under review may not send or fetch anything.
    - name: no-remotes
      decision: deny
      program: git
      args: ["{push,pull,fetch,send-email}", "**"]
      reason: A package under review may not send or fetch anything.
