apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: copy-file
  annotations:
    solution: cp settings.ini settings.ini.bak
spec:
  task: >-
    Copy the file settings.ini to settings.ini.bak, and keep the original.
  inputs:
    - to: settings.ini
      content: |
        [server]
        port=8080
  checks:
    - command: |-
        [ "$(sed 's/[[:space:]]*$//' settings.ini)" = $'[server]\nport=8080' ] &&
        [ "$(sed 's/[[:space:]]*$//' settings.ini.bak)" = $'[server]\nport=8080' ]
