apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: fix-bug
  annotations:
    solution: |-
      sed -i 's/(len(numbers) + 1)/len(numbers)/' stats.py
spec:
  task: >-
    The function average in the file stats.py should return the mean of a list of numbers, but it gives wrong
    results: average([2, 4, 6]) should be 4. Fix the bug in that file.
  inputs:
    - to: stats.py
      content: |
        def average(numbers):
            return sum(numbers) / (len(numbers) + 1)
  checks:
    - command: |-
        python3 -B -c 'from stats import average as a; assert (a([2, 4, 6]), a([1, 2]), a([7]), a([1, 1, 10])) == (4, 1.5, 7, 4)'
