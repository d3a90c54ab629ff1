apiVersion: v2
name: orchestrator
description: Runs untrusted agent tasks in sandbox pods, behind a policy, with a verified result and a signed record.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
