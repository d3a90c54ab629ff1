"""One Run for each row of a file, and a summary that CI systems read."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from orchestrator.errors import InvalidInput, Phase
from orchestrator.gate.programs import STEERING_VARIABLE
from orchestrator.record.status import StoredRun
from orchestrator.spec.base import read_text
from orchestrator.spec.load import Sourced
from orchestrator.spec.run import Run
from orchestrator.text import inert

MAX_ROWS, MAX_ROWS_BYTES, MAX_VALUE_BYTES = 10_000, 64 * 2**20, 100_000


def read_rows(path: Path) -> dict[int, dict[str, str]]:
    """Environment variables, by line number."""
    if path.is_file() and path.stat().st_size > MAX_ROWS_BYTES:
        raise InvalidInput(f"{path}: larger than {MAX_ROWS_BYTES >> 20} MiB")
    lines = {number: line for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()}
    if not 0 < len(lines) <= MAX_ROWS:
        raise InvalidInput(f"{path}: has {len(lines):,} rows; a batch has 1 to {MAX_ROWS:,}")
    rows = {}
    for number, line in lines.items():
        try:
            rows[number] = dict(variables(line))
        except (ValueError, RecursionError) as error:
            raise InvalidInput(
                f"{path}:{number}: {getattr(error, 'msg', error)}; each line is one JSON object"
            ) from None
    return rows


def variables(line: str) -> Iterator[tuple[str, str]]:
    row, as_typed = json.loads(line), json.loads(line, parse_float=str)  # 1.10 stays 1.10
    if not isinstance(row, dict):
        raise ValueError("not an object")
    for name, value in as_typed.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or STEERING_VARIABLE(name):
            raise ValueError(f"{name!r} cannot be set as an environment variable")
        text = value if isinstance(value, str) else "" if value is None else json.dumps(row[name])
        if "\0" in text or len(text.encode()) > MAX_VALUE_BYTES:
            raise ValueError(f"{name} holds a NUL or more than {MAX_VALUE_BYTES:,} bytes")
        yield name, text


def for_each(runs: list[Sourced[Run]], rows: dict[int, dict[str, str]]) -> Iterator[Sourced[Run]]:
    for entry in runs:
        for number, row in rows.items():
            run = entry.manifest.labelled({"batch": entry.manifest.name, "row": str(number)})
            sandbox = run.spec.sandbox.changed(env=run.spec.sandbox.env | row)
            metadata = run.metadata.changed(name=f"{run.name[:55]}-{number}")
            yield Sourced(run.changed(metadata=metadata, spec=run.spec.changed(sandbox=sandbox)), entry.source)


def junit(results: list[StoredRun]) -> bytes:
    kinds = {Phase.Failed: "failure", Phase.Stopped: "failure", Phase.Error: "error", Phase.Cancelled: "error"}
    found = [kinds.get(run.status.phase) for run in results]
    counts = {"tests": len(found), "failures": found.count("failure"), "errors": found.count("error")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {name: str(n) for name, n in counts.items()}, name="orchestrator")
    for run, kind in zip(results, found, strict=True):
        status, group = run.status, run.labels.get("batch", "orchestrator")
        case = ElementTree.SubElement(
            suite, "testcase", name=run.asked_name, classname=inert(group), time=f"{status.seconds or 0:.3f}"
        )
        if kind:
            ElementTree.SubElement(case, kind, type=status.reason, message=inert(status.message))
        ElementTree.SubElement(case, "system-out").text = inert(f"Run {status.id}\n\n{status.report}")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
