# Stands in for a model. The replies were written by a model for this example; the calls that they make really run.
apiVersion: orchestrator.dev/v1alpha1
kind: Model
metadata: {name: default}
spec:
  replay: {file: replay.jsonl}
