"""Commands that look back over finished Runs."""

import math

from orchestrator.cli.common import (
    AsJson,
    Namespace,
    RunName,
    Selector,
    ServerUrl,
    open_desk,
    print_json,
    print_table,
    say,
)
from orchestrator.desk.desk import Spent
from orchestrator.desk.timeline import headline
from orchestrator.errors import EXIT_CODES, InvalidInput
from orchestrator.evaluate import figures
from orchestrator.evaluate.compare import difference, shown
from orchestrator.spec.load import checked
from orchestrator.text import one_line


def cost(
    *,
    by: str | None = None,
    selector: Selector = "",
    namespace: Namespace = None,
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """Show the cost per solved task of past Runs: all that they cost, judges and rework included, over those solved.

    Parameters
    ----------
    by: model, skill, name, tenant, or label:KEY.
    """
    results = figures.grouped(open_desk(server).runs(selector, EXIT_CODES, namespace), by)
    for found in results if as_json else ():
        print_json(found.model_dump(mode="json"))
    if not as_json:
        print_table([(by or "runs").upper(), *figures.HEADING], figures.rows(results))


def rework(
    run: RunName,
    /,
    *,
    cost: float | None = None,
    minutes: float | None = None,
    rate: float | None = None,
    solved: bool = False,
    unsolved: bool = False,
    comment: str = "",
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """Record what a person spent on a Run's result, so that cost per solved task counts it.

    Parameters
    ----------
    cost: In dollars.
    minutes: In place of --cost, with --rate.
    rate: Dollars an hour.
    solved: The task is now solved, though the Run did not solve it.
    unsolved: The Run's result turned out to be wrong.
    """
    if (minutes is None) != (rate is None) or (cost is not None and minutes is not None) or (solved and unsolved):
        raise InvalidInput("give --cost, or --minutes with --rate, and at most one of --solved and --unsolved")
    amounts = [amount for amount in (cost, minutes, rate) if amount is not None]
    if not all(0 <= amount < 1e9 and not math.isnan(amount) for amount in amounts) or not (
        amounts or solved or unsolved
    ):
        raise InvalidInput("give --cost, or --minutes with --rate, as amounts that are not negative")
    desk = open_desk(server)
    status, dollars = desk.find(run, finished=True).status, cost or (minutes or 0) * (rate or 0) / 60
    spent = {"costUSD": dollars, "minutes": minutes, "solved": solved if solved or unsolved else None}
    entry = desk.add_rework(status.id, checked(Spent, {**spent, "comment": comment}, "the options"))
    print_json({"run": status.id, **entry.dump()}) if as_json else say(
        f"Recorded ${dollars:,.2f} of rework on {status.id}"
    )


def diff(first: RunName, second: RunName, /, *, server: ServerUrl = None, as_json: AsJson = False) -> None:
    """Show which pins of two Runs differ, and the first step at which they part."""
    desk = open_desk(server)
    runs = [desk.find(first), desk.find(second)]
    found = difference(*(desk.entries(run.status.id) for run in runs))
    if as_json:
        return print_json({"runs": [run.status.id for run in runs], **found})
    for sign, run in zip("-+", runs, strict=True):
        say(f"{sign} {run.status.id} {headline(run.name, run.status)}")
    say("\nPins that differ" if found["pins"] else "\nAll pins are the same.", "bold")
    for name, values in found["pins"].items():
        say(f"  {name}")
        print_sides([shown(value) for value in values])
    if not (parting := found["parting"]):
        return say("\nThey took the same steps, with the same results.", "bold")
    say(f"\nThey part at step {parting['step']}", "bold")
    return print_sides([f"{side['kind']}: {side['text']}" if side else "(nothing more)" for side in parting["sides"]])


def print_sides(texts: list[str]) -> None:
    """From a little before the first character that differs."""
    same = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts)))
    start = max(same - 60, 0)
    for sign, style, text in zip("-+", ("bad", "good"), texts, strict=True):
        say(f"    {sign} {'…' * bool(start)}{one_line(text[start:])}", style)
