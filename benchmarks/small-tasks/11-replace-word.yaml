apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: replace-word
  annotations:
    solution: |-
      sed -i 's/cat/dog/g' story.txt
spec:
  task: >-
    In the file story.txt, replace every occurrence of the word "cat" with "dog". Change nothing else.
  inputs:
    - to: story.txt
      content: |
        The cat sat by the door.
        One cat saw another cat.
        Then it rained.
  checks:
    - command: |-
        [ "$(sed 's/[[:space:]]*$//' story.txt)" = $'The dog sat by the door.\nOne dog saw another dog.\nThen it rained.' ]
