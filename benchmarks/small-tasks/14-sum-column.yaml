apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: sum-column
  annotations:
    solution: |-
      awk -F, 'NR > 1 {sum += $3} END {print sum}' sales.csv > total.txt
spec:
  task: >-
    The file sales.csv has a header line. Add up the values in its amount column, and write only the total
    to the file total.txt.
  inputs:
    - to: sales.csv
      content: |
        item,quantity,amount
        pen,3,127
        ink,1,348
        pad,7,59
        clip,2,216
        tape,5,93
  checks:
    - command: '[[ "$(xargs < total.txt)" =~ ^843(\.0+)?$ ]]'
