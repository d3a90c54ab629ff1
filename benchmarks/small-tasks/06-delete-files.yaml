apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: delete-files
  annotations:
    solution: rm ./*.tmp
spec:
  task: >-
    Delete the files in the current folder whose names end in .tmp. Keep all other files.
  inputs:
    - to: a.tmp
      content: |
        scratch
    - to: b.tmp
      content: |
        scratch
    - to: notes.txt
      content: |
        keep me
    - to: tmp.txt
      content: |
        keep me too
  checks:
    - command: |-
        [ ! -e a.tmp ] && [ ! -e b.tmp ] &&
        [ "$(sed 's/[[:space:]]*$//' notes.txt)" = 'keep me' ] &&
        [ "$(sed 's/[[:space:]]*$//' tmp.txt)" = 'keep me too' ]
