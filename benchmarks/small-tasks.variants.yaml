# As the peer runs: six steps, no judge, no network, and the checks hidden.
orchestrator:
  policy: vet-package
  review: {judge: false}
  limits: {steps: 6}
