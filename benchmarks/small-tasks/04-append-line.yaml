apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: append-line
  annotations:
    solution: echo cheese >> shopping.txt
spec:
  task: >-
    Add the line "cheese" (without the quotes) to the end of the file shopping.txt, keeping the lines that
    are already there.
  inputs:
    - to: shopping.txt
      content: |
        bread
        milk
  checks:
    - command: |-
        [ "$(sed 's/[[:space:]]*$//' shopping.txt)" = $'bread\nmilk\ncheese' ]
