apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: make-folders
  annotations:
    solution: mkdir -p project/src project/docs project/tests
spec:
  task: >-
    Create a folder named project with three folders inside it: src, docs and tests.
  checks:
    - command: '[ -d project/src ] && [ -d project/docs ] && [ -d project/tests ]'
