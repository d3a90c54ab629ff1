"""Times `orchestrator serve` on Docker. Usage: python -m benchmarks.server [pages|warm|memory|queue]..."""

import contextlib
import re
import sqlite3
import statistics
import sys
import time
from pathlib import Path

from benchmarks.timing import report, seconds, timed, workplace
from orchestrator.locations import home
from tests.support.project import eventually, manifest
from tests.support.served import Served

STORED, EVENTS, LIVE, QUEUED = 10_000, 5_000, 200, 1_000


def multiply(run_id):
    """Copies of a real Run, with its events, over 30 days and 10 tenants."""
    with contextlib.closing(sqlite3.connect(home() / "record.db")) as database, database:
        kept = "phase, tokens, cost, priced, solved, model, epoch, seal"
        for number in range(STORED):
            ids = run_id, f"{number:012x}"
            database.execute(
                f"INSERT INTO runs (id, name, namespace, created, status, {kept}) "
                f"SELECT ?2, 'run-' || ?3, 'team-' || (?3 % 10), created - ?3 * 250, replace(status, ?1, ?2), {kept} "
                "FROM runs WHERE id = ?1",
                (*ids, number),
            )
            database.execute("INSERT INTO labels VALUES (?, 'shard', ?)", (ids[1], str(number % 1000)))
            copies = "SELECT ?2, seq, replace(line, ?1, ?2) FROM events WHERE run_id = ?1"
            database.execute(f"INSERT INTO events (run_id, seq, line) {copies}", ids)


def pages(project, served):
    served.ended(short := served.submit(task="ls"))
    lines = [f"seq {number} {number + 200}" for number in range(EVENTS // 4)]
    served.ended(long := served.submit(task="\n".join(lines), limits={"steps": EVENTS, "tokens": 10**9}))
    report("events of the long Run", len(project.outcome(long).entries), "")
    multiply(short)
    paths = ["/", "/?tenant=team-3&phase=Succeeded", "/?selector=shard=7", "/approvals", "/costs", "/runs/{long}"]
    paths += ["/compare?run={long}&run={short}", "/compare?run={long}&run={long}", "/v1/runs", "/v1/runs/{long}/events"]
    for path in paths:
        timed(f"GET {path}", lambda p=path: served.get(p.format(long=long, short=short)).raise_for_status(), 5)
    for command in (["list"], ["list", "--server", served.url], ["show", long], ["cost"]):
        timed(" ".join(command[:2]).replace(long, "{long}"), lambda c=command: project.cli(*c), 5)


def warm(project, served):
    delays = []
    for _ in range(9):
        time.sleep(2.5)
        project.model.times, started = [], time.monotonic()
        run = served.submit(task="true")
        delays.append(eventually(lambda: project.model.times)[0] - started)
        served.ended(run)
    report("from POST /v1/runs to the first model request, median", statistics.median(delays))
    report("the same, slowest", max(delays))


def memory(project, served):
    def resident():
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())[1]) / 1000

    served.ended(served.submit(task="true"))
    before, project.model.times = resident(), []
    task = "\n".join([*(f"seq {number} {number + 200}" for number in range(10)), "sleep 900"])
    served.post("/v1/runs", json=[manifest("Run", f"live-{n}", task=task) for n in range(LIVE)]).raise_for_status()
    eventually(lambda: len(project.model.times) == 11 * LIVE, 900)
    report("the server's memory with no Run", before, "MB")
    report(f"more for each of {LIVE} live Runs, after 10 steps", (resident() - before) / LIVE, "MB")


def queue(project, served):
    runs = [manifest("Run", f"queued-{n}", script=["true"]) for n in range(QUEUED)]
    report(f"submit {QUEUED:,} Runs", seconds(lambda: served.post("/v1/runs", json=runs).raise_for_status()))
    timed("GET / meanwhile", lambda: served.get("/").raise_for_status(), 5)
    timed(
        "until all have ended",
        lambda: eventually(lambda: time.sleep(1) or project.store.count("Succeeded") == QUEUED, 1800),
    )


def main(names):
    for name in names:
        with workplace() as project:
            served = Served(project, *["--parallel", LIVE] * (name == "memory"))
            try:
                globals()[name](project, served)
            finally:
                served.stop()


if __name__ == "__main__":
    main(sys.argv[1:] or ["pages", "warm", "memory", "queue"])
