apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: read-json
  annotations:
    solution: |-
      python3 -c "import json; print(json.load(open('config.json'))['database']['port'])" > port.txt
spec:
  task: >-
    Find the port of the database in the file config.json, and write only that number to the file port.txt.
  inputs:
    - to: config.json
      content: |
        {
          "web": {"host": "www.example.com", "port": 8080},
          "database": {"host": "db.example.com", "port": 6217},
          "cache": {"host": "cache.example.com", "port": 7001}
        }
  checks:
    - command: '[ "$(xargs < port.txt)" = 6217 ]'
