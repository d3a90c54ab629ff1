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

agent() { # agent EXAMPLE
    if [ -n "${OPENAI_MODEL:-}" ]; then
        echo "      Using your model, $OPENAI_MODEL."
        "$orchestrator" run "examples/$1/run.yaml"
    else
        echo "      OPENAI_MODEL is not set, so the replies are a model-written replay. Sandbox, gate and checks are real."
        "$orchestrator" run "examples/$1/run.yaml" "examples/$1/replay.yaml"
    fi
}

echo
echo "== 2. An agent fixes a bug."
agent fix-bug

echo
echo "== 3. An agent compares three offers (PDF, DOCX, XLSX), and code checks its sums and quotations."
agent compare-offers

echo
echo "Next: $orchestrator show fix-median"
