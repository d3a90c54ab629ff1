"""Options and output that commands share. All text is made inert on its way out."""

import json
import os
import sys
from collections.abc import Coroutine, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO, TypeVar

from cyclopts import Parameter, validators

from orchestrator.locations import home, whoami
from orchestrator.text import inert

if TYPE_CHECKING:
    from orchestrator.desk.desk import Desk
    from orchestrator.record.store import Store

T = TypeVar("T")
Whole = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**63))]
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
RunName = Annotated[str, Parameter(help="A Run's id, or a name for the latest Run of that name.")]
Selector = Annotated[str, Parameter(name=["--selector", "-l"], help="Labels: key=value, key!=value, key or !key.")]
Follow = Annotated[bool, Parameter(name=["--follow", "-f"], help="Wait for more.")]
CeilingFile = Annotated[
    Path | None,
    Parameter(name="--ceiling", env_var="ORCHESTRATOR_CEILING", help="A file with the operator's ceiling Policy."),
]
Positive = Annotated[int, Parameter(validator=validators.Number(gte=1))]
BackendOption = Annotated[
    Literal["auto", "docker", "local"],
    Parameter(env_var="ORCHESTRATOR_BACKEND", help="auto takes Docker if it answers, else local."),
]
ServerUrl = Annotated[
    str | None,
    Parameter(env_var="ORCHESTRATOR_SERVER", help="A server's URL. Its token goes in ORCHESTRATOR_TOKEN."),
]
Namespace = Annotated[str | None, Parameter(name=["--namespace", "-n"], help="The tenant.")]
STYLES = {"good": "32", "bad": "31", "warn": "33", "dim": "2", "bold": "1"}
PHASE_STYLES = {"Succeeded": "good", "Failed": "bad", "Error": "bad", "Stopped": "warn", "AwaitingApproval": "warn"}


def styled(text: str, style: str | None, stream: TextIO | None = None) -> str:
    is_coloured = style and (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{STYLES[style or '']}m{inert(text)}\x1b[0m" if is_coloured else inert(text)


def say(text: str = "", style: str | None = None) -> None:
    print(styled(text, style))


def warn(text: str) -> None:
    print(styled(text, "warn", sys.stderr), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [heading, *([inert(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (styled(cell.ljust(width), PHASE_STYLES.get(cell)) for cell, width in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Unlike asyncio.run, this does not wait for threads whose work was cancelled."""
    import asyncio

    return asyncio.Runner().run(work)


def open_store() -> "Store":
    """With the Runs of killed processes ended first, so that no phase in it is untrue."""
    from orchestrator.controller.owners import sweep
    from orchestrator.record.store import Store

    sweep(store := Store(home()))
    return store


def open_desk(server: str | None) -> "Desk":
    if server:
        from orchestrator.desk.remote import RemoteDesk

        return RemoteDesk(server)
    from orchestrator.controller.owners import sweep
    from orchestrator.desk.local import LocalDesk

    return LocalDesk(store := open_store(), whoami(), while_waiting=lambda: sweep(store))
