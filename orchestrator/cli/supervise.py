"""Sees Runs to their ends on a terminal."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable

from orchestrator.cli.common import PHASE_STYLES, print_json, say, wait_for
from orchestrator.cli.progress import Progress
from orchestrator.desk.launch import Driver, Launch, all_ends
from orchestrator.desk.timeline import headline, totals
from orchestrator.errors import EXIT_CODES, Phase, Stop
from orchestrator.record.status import StoredRun

SHOWN_REPORT_LINES = 40


def supervise(launch: Launch, progress: Progress, on_end: Callable[[StoredRun], None]) -> list[StoredRun]:
    async def finish(end: Awaitable[StoredRun]) -> StoredRun:
        run = await end
        progress.clear()
        with contextlib.suppress(OSError):
            on_end(run)
        return run

    async def watch() -> list[StoredRun]:
        async with launch([progress]) as (driver, ends):
            progress.deliver = driver.deliver
            stop_on_signals(driver, progress)
            animation = asyncio.create_task(progress.animate())
            try:
                return await all_ends([finish(end) for end in ends])
            finally:
                animation.cancel()

    return wait_for(watch())


def stop_on_signals(driver: Driver, progress: Progress) -> None:
    received: list[signal.Signals] = []

    def on_signal(number: signal.Signals) -> None:
        received.append(number)
        driver.stop_all(
            Stop("Cancelled", "interrupted by Ctrl-C" if number == signal.SIGINT else f"ended by {number.name}")
        )
        if received.count(signal.SIGINT) == 2:
            progress.print("Saving the work. Press Ctrl-C once more to leave without it.", "warn")
        elif received.count(signal.SIGINT) > 2:
            os._exit(EXIT_CODES[Phase.Cancelled])

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)


def summarize(run: StoredRun, as_json: bool, with_report: bool) -> None:
    if as_json:
        return print_json(run.as_manifest)
    status = run.status
    if with_report and status.phase is Phase.Succeeded:
        lines = status.report.splitlines()
        more = ["[the report goes on]"] * (len(lines) > SHOWN_REPORT_LINES)
        say("\n".join(["", *lines[:SHOWN_REPORT_LINES], *more, ""]))
    say(f"{headline(run.name, status)}: {status.message}", PHASE_STYLES.get(status.phase))
    saved = f"; results in {os.path.relpath(status.results)}" if status.results else ""
    say(f"  {totals(status)}{saved}; more with `orchestrator show {status.id}`", "dim")
    return print(end="", flush=True)
