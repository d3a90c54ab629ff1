apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: filter-lines
  annotations:
    solution: grep ERROR app.log > errors.txt
spec:
  task: >-
    Copy the lines of the file app.log that contain ERROR to a new file named errors.txt, unchanged and in
    the same order.
  inputs:
    - to: app.log
      content: |
        INFO service started
        ERROR disk full
        WARN slow reply
        INFO retrying
        ERROR connection lost
        INFO service stopped
  checks:
    - command: |-
        [ "$(sed 's/[[:space:]]*$//' errors.txt)" = $'ERROR disk full\nERROR connection lost' ]
