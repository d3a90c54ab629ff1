apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: rename-file
  annotations:
    solution: mv draft.txt final.txt
spec:
  task: >-
    Rename the file draft.txt to final.txt.
  inputs:
    - to: draft.txt
      content: |
        The launch is on Tuesday.
  checks:
    - command: |-
        [ ! -e draft.txt ] &&
        [ "$(sed 's/[[:space:]]*$//' final.txt)" = 'The launch is on Tuesday.' ]
