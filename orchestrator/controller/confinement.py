"""What a Run's policies, taken together, ask of its sandbox."""

import functools
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from orchestrator.controller.results import holds_results
from orchestrator.errors import Stop
from orchestrator.locations import WORKSPACE
from orchestrator.sandbox.inputs import PathTest
from orchestrator.sandbox.sandbox import Confinement
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.globs import PathGlobs
from orchestrator.spec.policy import Files
from orchestrator.spec.run import SandboxSpec

Policies = Sequence[ResolvedPolicy]


def own_paths(home: Path, out: Path, kept_out: Collection[str]) -> PathTest:
    """Host paths that never become inputs: the record, earlier results, and what would give hidden checks away."""
    paths, results = {os.path.realpath(home), *kept_out}, os.path.realpath(out)
    return lambda path: path in paths or holds_results(path, results)


def withholding(rules: Iterable[Files]) -> PathTest:
    pairs = [(PathGlobs(files.withhold), PathGlobs(files.admit)) for files in rules]
    return lambda path: any(path in withheld and path not in admitted for withheld, admitted in pairs)


def protected(policies: Policies) -> list[str]:
    return [glob for policy in policies for glob in policy.spec.files.protect]


def in_both(first: list[str] | None, second: list[str] | None) -> list[str] | None:
    if first is None or second is None:
        return second if first is None else first

    def under(path: str, folders: list[str]) -> bool:
        return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)

    return sorted({path for path in first if under(path, second)} | {path for path in second if under(path, first)})


def confinement(policies: Policies, watched: list[str]) -> Confinement:
    files = [policy.spec.files for policy in policies]
    read, write, execute = (
        functools.reduce(in_both, [getattr(f, name) for f in files], None) for name in ("read", "write", "execute")
    )
    if read is not None:  # Writing brings reading with it, so it may reach no further.
        readable = functools.reduce(in_both, [f.read and f.read + (f.write or []) for f in files], None)
        write = in_both([WORKSPACE] if write is None else write, readable or [])
    return Confinement(read, write, execute, watched)


def needs(policy: ResolvedPolicy, sandbox: SandboxSpec, counts_refusals: bool) -> set[str]:
    spec = policy.spec
    needed: set[str] = set(spec.require)
    if (spec.files.read, spec.files.write, spec.files.execute) != (None, None, None):
        needed.add("fileRules")
    if counts_refusals or policy.restricts_execs:
        needed.add("execTracking")
    permitted = {"unprivileged"} if sandbox.user == 0 else set()
    return needed - set(spec.waive) - permitted - ({"readOnlyRoot"} if sandbox.writable_root else set())


def require_protections(
    policies: Policies, sandbox: SandboxSpec, found: dict[str, bool], counts_refusals: bool
) -> None:
    for index, policy in enumerate(policies):
        if missing := sorted(
            name for name in needs(policy, sandbox, counts_refusals and not index) if not found.get(name)
        ):
            names = ", ".join(missing)
            advice = f"To run without, add `waive: [{names}]` to that policy, or to one that extends it"
            raise Stop(
                "ProtectionMissing", f"the sandbox lacks {names}, which the policy {policy.name} needs. {advice}"
            )
