apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: make-executable
  annotations:
    solution: chmod +x hello.sh
spec:
  task: >-
    Make the file hello.sh executable, without changing its contents.
  inputs:
    - to: hello.sh
      content: |
        #!/bin/sh
        echo hello
  checks:
    - command: |-
        [ -x hello.sh ] &&
        [ "$(sed 's/[[:space:]]*$//' hello.sh)" = $'#!/bin/sh\necho hello' ]
