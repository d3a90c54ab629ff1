apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: create-archive
  annotations:
    solution: tar czf docs.tar.gz docs
spec:
  task: >-
    Create a gzip-compressed tar archive named docs.tar.gz that contains the folder docs and its files.
  inputs:
    - to: docs/intro.txt
      content: |
        Welcome.
    - to: docs/usage.txt
      content: |
        Run it.
  checks:
    - command: |-
        gzip -t docs.tar.gz &&
        [ "$(tar -xzOf docs.tar.gz --wildcards '*docs/intro.txt')" = 'Welcome.' ] &&
        [ "$(tar -xzOf docs.tar.gz --wildcards '*docs/usage.txt')" = 'Run it.' ]
