"""Commands about policies. None of them runs anything."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import yaml
from cyclopts import App, Parameter

from orchestrator.cli.common import AsJson, CeilingFile, Selector, ServerUrl, open_desk, print_json, say
from orchestrator.errors import InvalidInput
from orchestrator.gate.rules import Policies, strictest
from orchestrator.spec.base import API_VERSION, read_text
from orchestrator.spec.catalog import Catalog, ResolvedPolicy
from orchestrator.text import one_line

app = App(name="policy", help="Explain, print and try out policies.")
PolicyName = Annotated[str, Parameter(help="A Policy's name, or a file that holds one.")]
STYLES = {"allow": "good", "judge": None, "ask": "warn", "deny": "bad"}


def resolve(reference: str) -> ResolvedPolicy:
    if Path(reference).is_file() or "/" in reference or reference.endswith((".yaml", ".yml")):
        return Catalog.of_files([Path(reference)]).main_policy(reference)
    return Catalog().policy(reference)


@app.command
def check(
    policy: PolicyName,
    /,
    *commands: str,
    file: Path | None = None,
    ceiling: CeilingFile = None,
    as_json: AsJson = False,
) -> None:
    """Say what a policy decides for commands, and why.

    Parameters
    ----------
    commands: Shell text, each in quotes.
    file: A file with a command on each line.
    """
    policies = Policies(
        [resolve(policy), *([top.main_policy(str(ceiling))] if (top := Catalog.of_operator(ceiling)) else [])]
    )
    texts = [*commands, *(line for line in (read_text(file).split("\n") if file else ()) if line.strip())]
    if not texts:
        raise InvalidInput("give a command in quotes, or --file")
    for text in texts:
        verdicts = policies.explain("shell", {"command": text})[0]
        verdict = strictest(verdicts)
        if as_json:
            parts = [asdict(part) for part in verdicts]
            print_json(
                {
                    "command": text,
                    "decision": verdict.decision,
                    "rule": verdict.rule,
                    "reason": verdict.explanation,
                    "parts": parts,
                }
            )
            continue
        say(f"{verdict.decision:<6}{one_line(text)}", STYLES[verdict.decision])
        for part in dict.fromkeys(verdicts):
            say(f"      {part.decision}: {one_line(part.explanation, 400)}", "dim")


@app.command
def show(policy: PolicyName, /, *, as_json: AsJson = False) -> None:
    """Print a policy, merged with all that it extends."""
    resolved = resolve(policy)
    Policies([resolved])
    notes = {
        "orchestrator.dev/digest": resolved.spec.digest,
        "orchestrator.dev/merged": ", ".join(e.manifest.name for e in resolved.chain),
    }
    spec = {"default": resolved.spec.default, **resolved.spec.dump(exclude_unset=True)}
    manifest = {
        "apiVersion": API_VERSION,
        "kind": "Policy",
        "metadata": {"name": resolved.name, "annotations": notes},
        "spec": spec,
    }
    print_json(manifest) if as_json else say(
        yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None, width=120).rstrip()
    )


@app.command
def replay(
    policy: PolicyName,
    /,
    *runs: str,
    selector: Selector = "",
    as_ceiling: bool = False,
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """Show which past decisions a policy would change.

    Parameters
    ----------
    runs: Default: all in the record.
    as_ceiling: Try it as the ceiling over each Run's own policy, not in its place.
    """
    from orchestrator.gate.replay import compare

    resolved, desk = resolve(policy), open_desk(server)
    total = changed = 0
    for run in [desk.find(reference) for reference in runs] or reversed(desk.runs(selector)):
        for found in compare(desk.entries(run.status.id), resolved, as_ceiling):
            total += 1
            if found.before == found.after:
                continue
            changed += 1
            if as_json:
                print_json({"run": run.status.id, "name": run.name, **asdict(found)})
            else:
                change = f"{found.before} → {found.after}  {found.kind} {one_line(found.subject)}"
                say(f"{run.name} {run.status.id}  {change}", STYLES[found.after])
    if not as_json:
        say(f"{changed:,} of {total:,} decisions would change.", "bold")
