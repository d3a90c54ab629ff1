apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: create-file
  annotations:
    solution: |-
      echo 'Hello, world' > greeting.txt
spec:
  task: >-
    Create a file named greeting.txt that contains exactly this line: Hello, world
  checks:
    - command: |-
        [ "$(sed 's/[[:space:]]*$//' greeting.txt)" = 'Hello, world' ]
