apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata: {name: fix-median}
spec:
  task: >-
    median([4, 1, 3, 2]) should be 2.5. Fix it so that the whole test suite passes,
    and explain the cause in notes.md.
  skills: [fix-bug@1.0.0]
  policy: no-push
  inputs:
    - {from: ./project, to: .}
  outputs: [notes.md]
  limits: {time: 10m, steps: 40, tokens: 500k}
  checks:
    - file: notes.md
    - command: python3 -m unittest
---
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: no-push}
spec:
  extends: default
  rules:
    - name: no-push
      decision: deny
      program: git
      contains: [push]
      reason: Results leave as outputs, not as pushes.
      examples: {match: ["git -C repo push"], miss: ["git status"]}
  files:
    protect: ["tests/**"]
