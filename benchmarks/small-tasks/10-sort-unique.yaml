apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: sort-unique
  annotations:
    solution: sort -u fruits.txt > sorted.txt
spec:
  task: >-
    Write the lines of the file fruits.txt to a new file named sorted.txt, in alphabetical order and without
    duplicates.
  inputs:
    - to: fruits.txt
      content: |
        pear
        apple
        mango
        apple
        cherry
        pear
        banana
  checks:
    - command: |-
        [ "$(sed 's/[[:space:]]*$//' sorted.txt)" = $'apple\nbanana\ncherry\nmango\npear' ]
