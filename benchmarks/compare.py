"""This product and its peers on the same work, in Docker. Usage: python -m benchmarks.compare [NAME...]"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

YARDSTICK = [sys.executable, str(Path(__file__).with_name("yardstick.py"))]
# All is as by default: the gate, exec tracking, the record and the result judge.
OURS = (
    "OPENAI_BASE_URL={base_url} ORCHESTRATOR_HOME=%s orchestrator run --backend docker --model scripted --task '{task}'"
)
MEASURES = {
    "--steps 50 --repeat 3": ["step_ms", "wall_s", "first_request_s", "peak_rss_mb"],
    "--steps 230 --repeat 1 --no-warm-up": ["step_ms_from_200"],
    "--steps 20 --runs 20 --repeat 3 --no-warm-up": ["steps_per_wall_s"],
    "--workload coding --repeat 1 --no-warm-up": ["total_request_bytes", "side_request_bytes", "side_requests"],
}


def harness(name, options, folder):
    if name != "orchestrator":
        return [name, "--image", "orchestrator-sandbox:local"]
    Path(rows := f"{folder}/rows.jsonl").write_text("{}\n" * 20)
    command = OURS % f"{folder}/home" + f" --each {rows}" * ("--runs" in options)
    return ["--side-reply", '{"reason": "ok", "approve": true}', "--command", command]


def main(names):
    print(f"{'':22}" + "".join(f"{name:>16}" for name in names))
    with tempfile.TemporaryDirectory() as folder:
        for options, keys in MEASURES.items():
            commands = ([*YARDSTICK, *options.split(), *harness(name, options, folder)] for name in names)
            found = [json.loads(subprocess.run(c, stdout=subprocess.PIPE, check=True).stdout) for c in commands]
            for key in keys:
                print(f"{key:22}" + "".join(f"{one['median'][key]:16,}" for one in found), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["orchestrator", "mini-swe-agent", "openai-agents"])
