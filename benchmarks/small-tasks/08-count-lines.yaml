apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: count-lines
  annotations:
    solution: wc -l < animals.txt > count.txt
spec:
  task: >-
    Count the lines in the file animals.txt, and write only that number to the file count.txt.
  inputs:
    - to: animals.txt
      content: |
        ant
        bear
        cat
        deer
        eel
        fox
        goat
        hare
        ibis
        jay
        koala
        lynx
        mole
  checks:
    - command: '[ "$(xargs < count.txt)" = 13 ]'
