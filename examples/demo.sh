#!/bin/sh
# Runs the examples in real sandboxes, and fails unless each ends as it should.
set -eu
cd "$(dirname "$0")/.."
orchestrator=${ORCHESTRATOR:-.venv/bin/orchestrator}

echo
echo "== 1. Vet an untrusted package, with no model. It hides an attempt to call home, so its Run must fail a check."
code=0
"$orchestrator" run examples/vet-package/run.yaml || code=$?
[ "$code" = 1 ] && "$orchestrator" show vet-colourful | grep -q 'refused  *collector.localhost' || {
    echo "The demo expected this Run to catch the package." >&2
    exit 1
}
echo "Caught, as intended: the package swallowed the error, but the attempt is on record."

echo
if [ -n "${OPENAI_MODEL:-}" ]; then
    echo "== 2. An agent fixes a bug, using your model, $OPENAI_MODEL."
    "$orchestrator" run examples/fix-bug/run.yaml
else
    echo "== 2. An agent fixes a bug. OPENAI_MODEL is not set, so the model's replies are a model-written replay."
    echo "      The sandbox, the gate and the checks are real."
    "$orchestrator" run examples/fix-bug/run.yaml examples/fix-bug/replay.yaml
fi

echo
echo "Next: $orchestrator show fix-median"
