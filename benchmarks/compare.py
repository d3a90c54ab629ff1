"""This product and its peers on the same work, in Docker. Usage: python -m benchmarks.compare [NAME...]"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

YARDSTICK = [sys.executable, str(Path(__file__).with_name("yardstick.py")), "--repeat=1", "--no-warm-up"]
# All is as by default: the gate, exec tracking, the record and the result judge.
OURS = (
    "OPENAI_BASE_URL={base_url} ORCHESTRATOR_HOME=%s orchestrator run --backend docker --model scripted --task '{task}'"
)
MEASURES = [  # options, rounds, figures
    ("--steps 2", 1, []),  # to install the peers and fill the caches
    ("--steps 50", 5, ["step_ms", "wall_s", "first_request_s", "peak_rss_mb"]),
    ("--steps 230", 3, ["step_ms_from_200"]),
    ("--steps 20 --runs 20", 9, ["steps_per_wall_s"]),
    ("--workload coding", 1, ["total_request_bytes", "side_request_bytes", "side_requests"]),
]


def harness(name, options, folder):
    if name != "orchestrator":
        return [name, "--image", "orchestrator-sandbox:local"]
    Path(rows := f"{folder}/rows.jsonl").write_text("{}\n" * 20)
    command = OURS % f"{folder}/home" + f" --each {rows}" * ("--runs" in options)
    return ["--side-reply", '{"reason": "ok", "approve": true}', "--command", command]


def measure(name, options, folder, retries=2):
    command = [*YARDSTICK, *options.split(), *harness(name, options, folder)]
    while True:  # A peer's failed round is made again, which can only flatter it.
        done = subprocess.run(command, stdout=subprocess.PIPE, check=name == "orchestrator" or not retries)
        if not done.returncode:
            return json.loads(done.stdout)["median"]
        retries -= 1


def main(names):
    """The harnesses take turns, so that a slow minute meets them all."""
    print(f"{'median (least, most)':22}" + "".join(f"{name:>38}" for name in names))
    with tempfile.TemporaryDirectory() as folder:
        for options, count, keys in MEASURES:
            rounds = [[measure(name, options, folder) for name in names] for _ in range(count)]
            for key in keys:
                columns = ([found[key] for found in column] for column in zip(*rounds, strict=True))
                cells = (f"{median(values):,} ({min(values):,}, {max(values):,})" for values in columns)
                print(f"{key:22}" + "".join(f"{cell:>38}" for cell in cells), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["orchestrator", "mini-swe-agent", "openai-agents"])
