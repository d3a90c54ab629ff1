#!/usr/bin/env python3
"""Measure an agent harness against the scripted model and print the figures as JSON (Linux).

yardstick.py mini-swe-agent --workload echo --steps 50 --image IMAGE
yardstick.py --command 'my-agent --base-url {base_url} --image {image}'
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

sys.dont_write_bytecode = True
from scripted_model import Json, ScriptedModel, add_options  # noqa: E402

HERE = Path(__file__).resolve().parent
DRIVERS = {path.stem: path for path in sorted(HERE.glob("peers/*.py"))}
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("YARDSTICK_CACHE") or USER_CACHE / "yardstick").resolve()
TASK = "Run the commands needed to finish the task in this directory."


def install(name: str, driver: Json) -> Path:
    """Install the driver's pinned packages once, into a folder of their own."""
    prefix, pins = CACHE / name, driver["PIP"]
    stamp = prefix / "pins.json"
    if stamp.exists() and json.loads(stamp.read_text()) == pins:
        return prefix
    commands = [
        ["uv", "venv", "-q", "--allow-existing", "--python", sys.executable, prefix],
        ["uv", "pip", "install", "-q", "--python", prefix / "bin/python", *pins],
    ]
    if not shutil.which(commands[0][0]):
        sys.exit(f"{commands[0][0]} is needed to install {name}")
    prefix.mkdir(parents=True, exist_ok=True)
    for command in commands:
        subprocess.run(command, check=True, stdout=sys.stderr)
    stamp.write_text(json.dumps(pins))
    return prefix


def tree_rss(pid: int | str) -> int:
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = [c for task in Path(f"/proc/{pid}/task").iterdir() for c in (task / "children").read_text().split()]
    except OSError:
        return 0
    return own + sum(map(tree_rss, children))


def execute(argv: list[str], env: dict[str, str], folder: Path, timeout: float) -> Json:
    """Run one process to its end. CPU covers it and the children it waited for."""
    with (folder / "output.log").open("w") as log:
        started = time.time()
        child = subprocess.Popen(argv, env=env, cwd=folder / "scratch", stdin=subprocess.DEVNULL,
                                 stdout=log, stderr=log, start_new_session=True)  # fmt: skip
    done, samples = threading.Event(), [0]

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    def watch() -> None:
        while not done.wait(0.25):
            samples.append(tree_rss(child.pid))
            if time.time() - started > timeout:
                kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.time() - started
    finally:
        done.set()
        kill()
    return {"started": started, "exit_code": os.waitstatus_to_exitcode(status), "wall_s": wall,
            "cpu_s": usage.ru_utime + usage.ru_stime,
            "peak_rss_mb": max(*samples, usage.ru_maxrss * 1024) / 1e6}  # fmt: skip


def figures(process: Json, stats: Json, runs: int) -> Json:
    conversations, started = stats["conversations"], process.pop("started")
    if not conversations:
        return {"ok": False, "completed": False, **process}
    exchanges = [e for c in conversations for e in c["exchanges"]]
    pairs = [(i, *pair) for c in conversations for i, pair in enumerate(pairwise(c["exchanges"]))]
    gaps = [(i, (after["received"] - before["replied"]) * 1000) for i, before, after in pairs]
    early, late = [gap for i, gap in gaps if i < 50], [gap for i, gap in gaps if i >= 200]
    first, last = min(e["received"] for e in exchanges), max(e["replied"] for e in exchanges)
    prompt, prefix = (sum(e[key] for e in exchanges) for key in ("prompt_bytes", "prefix_bytes"))
    steps, missing = sum(c["steps"] for c in conversations), sum(len(c["missing_output"]) for c in conversations)
    finished = sum(c["finished"] for c in conversations)
    completed = process["exit_code"] == 0 and finished == len(conversations) == runs
    return {
        "ok": completed and not missing,
        "completed": completed,
        **process,
        "conversations": len(conversations),
        "steps": steps,
        "missing_outputs": missing,
        "first_request_s": first - started,
        "step_ms": median(early) if early else None,
        "step_ms_from_200": median(late) if late else None,
        "steps_per_s": steps / (last - first),
        "steps_per_wall_s": steps / process["wall_s"],
        "first_request_bytes": conversations[0]["first_request_bytes"],
        "largest_request_bytes": max(e["request_bytes"] for e in exchanges),
        "total_request_bytes": sum(e["request_bytes"] for e in exchanges),
        "prefix_share": prefix / prompt,
        "uncached_bytes": prompt - prefix,
        "prefix_breaks": sum(after["prefix_bytes"] < before["prompt_bytes"] for _, before, after in pairs),
        "side_requests": len(stats["side_request_bytes"]),
        "side_request_bytes": sum(stats["side_request_bytes"]),
        "load_average": os.getloadavg()[0],
    }


def remove_containers(label: str) -> None:
    listing = subprocess.run(["docker", "ps", "-aq", "--filter", f"label=yardstick={label}"], capture_output=True)
    if listing.stdout:
        subprocess.run(["docker", "rm", "-f", *listing.stdout.split()], capture_output=True)


def measure(args: argparse.Namespace, driver: Json, workload: str, steps: int, runs: int) -> Json:
    (CACHE / "output").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{args.peer or 'command'}-", dir=CACHE / "output"))
    (folder / "scratch").mkdir()
    final_command = args.final_command or driver.get("FINAL_COMMAND")
    with ScriptedModel(0, workload, steps, args.latency, final_command, args.side_reply) as model:
        threading.Thread(target=model.serve_forever, args=(0.05,), daemon=True).start()
        job = {"base_url": model.base_url, "image": args.image, "runs": runs, "task": TASK, "label": folder.name}
        if args.command:
            command, env = args.command, dict(os.environ)
            for key, value in job.items():
                command = command.replace(f"{{{key}}}", str(value))
            argv = ["sh", "-c", command]
        else:  # A peer gets a home of its own and none of the caller's keys or settings.
            prefix = install(args.peer, driver)
            (home := prefix / "home").mkdir(exist_ok=True)
            env = {key: value for key, value in os.environ.items() if key == "PATH" or key.startswith("DOCKER_")}
            env.setdefault("DOCKER_CONFIG", str(Path.home() / ".docker"))
            env |= {"HOME": str(home), "LANG": "C.UTF-8", "DO_NOT_TRACK": "1", **driver.get("ENV", {})}
            argv = [str(prefix / "bin/python"), str(DRIVERS[args.peer]), json.dumps(job)]
        try:
            process = execute(argv, env, folder, args.timeout)
        finally:
            model.shutdown()
            if args.image:
                remove_containers(folder.name)
        stats = model.stats()
    (folder / "stats.json").write_text(json.dumps(stats))
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    result = figures(process, stats, runs)
    if not result["ok"]:
        print(f"the run failed, or the output of a command never reached the model; see {folder}", file=sys.stderr)
    return result


def main() -> int:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    target = cli.add_mutually_exclusive_group(required=True)
    target.add_argument("peer", nargs="?", choices=DRIVERS)
    target.add_argument("--command", help="shell line; may use {base_url} {image} {runs} {task} {label}")
    add_options(cli)
    cli.add_argument("--image", default="", help="local Docker image with bash, python3 and git")
    cli.add_argument("--runs", type=int, default=1, help="concurrent conversations in one process")
    cli.add_argument("--repeat", type=int, default=3, help="measurements to take the median of")
    cli.add_argument("--no-warm-up", action="store_true", help="skip the unmeasured two-step run")
    cli.add_argument("--timeout", type=float, default=300, help="seconds allowed for each measurement")
    args = cli.parse_args()
    driver = runpy.run_path(str(DRIVERS[args.peer])) if args.peer else {}
    if min(args.steps, args.runs, args.repeat) < 1:
        cli.error("--steps, --runs and --repeat must be at least 1")
    if driver.get("NEEDS_IMAGE") and not args.image:
        cli.error(f"{args.peer} needs --image")
    if args.peer and args.runs > 1 and not driver.get("CONCURRENT"):
        cli.error(f"{args.peer} takes one run per process")

    if not args.no_warm_up and not measure(args, driver, "echo", 2, args.runs if args.command else 1)["completed"]:
        return 1
    samples = [measure(args, driver, args.workload, args.steps, args.runs) for _ in range(args.repeat)]
    completed = [sample for sample in samples if sample["completed"]]
    keys = [key for key, value in completed[0].items() if type(value) in (int, float)] if completed else []
    report = {
        "harness": args.peer or args.command,
        "packages": driver.get("PIP"),
        "workload": args.workload,
        "ok": all(sample["ok"] for sample in samples),
        "median": {key: round(median(sample[key] for sample in completed), 3) for key in keys},
        "samples": samples,
    }
    print(json.dumps(report, indent=2))
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
