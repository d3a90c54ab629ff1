# As the peer runs: six steps, no judge, no network, and the checks hidden.
shell-only:
  policy: vet-package
  review: {judge: false}
  limits: {steps: 6}
  tools: {builtin: [shell]}
default-tools:
  policy: vet-package
  review: {judge: false}
  limits: {steps: 6}
