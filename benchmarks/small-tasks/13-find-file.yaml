apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: find-file
  annotations:
    solution: cp "$(grep -rl walrus notes)" found.txt
spec:
  task: >-
    Exactly one file in the folder notes contains the word "walrus". Copy that file to found.txt in the current
    folder.
  inputs:
    - to: notes/a.txt
      content: |
        The otter swims.
    - to: notes/b.txt
      content: |
        The seal dives.
    - to: notes/c.txt
      content: |
        The walrus sleeps on the ice.
    - to: notes/d.txt
      content: |
        The puffin flies.
  checks:
    - command: |-
        [ "$(sed 's/[[:space:]]*$//' found.txt)" = 'The walrus sleeps on the ice.' ]
