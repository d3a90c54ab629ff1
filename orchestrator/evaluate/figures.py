"""Solve rates, and cost per solved task."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic import Field

from orchestrator.errors import InvalidInput
from orchestrator.record.status import Outcome, Rework, StoredRun
from orchestrator.spec.data import Data

Z = 1.96  # for 95%


def wilson(rate: float, count: int) -> tuple[float, float]:
    if not count:
        return 0, 1
    centre = rate + Z**2 / (2 * count)
    spread = Z * math.sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2))
    return max((centre - spread) / (1 + Z**2 / count), 0), min((centre + spread) / (1 + Z**2 / count), 1)


class Figures(Data):
    name: str
    runs: int
    attempts: int
    solved: int
    solve_rate: float
    interval: tuple[float, float]
    errors: int
    tokens: int
    tokens_per_solved: float | None
    cost_usd: float | None = Field(alias="costUSD")
    """Of all Runs with their judges, and of rework. Unknown if any model had no price."""
    rework_usd: float = Field(alias="reworkUSD")
    cost_per_solved_usd: float | None = Field(alias="costPerSolvedUSD")
    tiers: dict[str, float]
    fallbacks: int
    replay: bool


class Spending(NamedTuple):
    attempts: int
    solved: int
    tokens: int
    cost: float | None
    by_hand: float

    @property
    def cost_per_solved(self) -> float | None:
        return self.cost / self.solved if self.solved and self.cost is not None else None

    @property
    def tokens_per_solved(self) -> float | None:
        return self.tokens / self.solved if self.solved else None


def spending(attempts: Sequence[Sequence[Outcome]], rework: Mapping[str, Sequence[Rework]]) -> Spending:
    """An attempt is the Runs that it took, oldest first: all are paid for, and the last decides."""

    def is_solved(run: Outcome) -> bool:
        return next((e.solved for e in reversed(rework[run.id]) if e.solved is not None), run.solved)

    runs = [run for attempt in attempts for run in attempt]
    solved = sum(is_solved(attempt[-1]) if attempt[-1].id in rework else attempt[-1].solved for attempt in attempts)
    by_hand = sum(entry.cost_usd for run in runs if run.id in rework for entry in rework[run.id])
    cost = sum(run.cost for run in runs) + by_hand if all(run.priced for run in runs) else None
    return Spending(len(attempts), solved, sum(run.tokens for run in runs), cost, by_hand)


def figures(name: str, attempts: Sequence[Sequence[StoredRun]], tasks: int) -> Figures:
    """Repeats of one task are not independent, so the interval counts tasks, not attempts."""
    statuses = [run.status for runs in attempts for run in runs]
    rework = {run.status.id: run.rework for runs in attempts for run in runs}
    spent = spending([[Outcome.of(run.status) for run in runs] for runs in attempts], rework)
    tiers = Counter[str]()
    for status in statuses:
        tiers.update(status.usage.tiers)
    rate = spent.solved / len(attempts) if attempts else 0
    return Figures(
        name=name,
        runs=len(statuses),
        attempts=len(attempts),
        solved=spent.solved,
        solve_rate=rate,
        interval=wilson(rate, tasks),
        errors=sum(runs[-1].status.phase in ("Error", "Cancelled") for runs in attempts),
        tokens=spent.tokens,
        tokens_per_solved=spent.tokens_per_solved,
        cost_usd=spent.cost,
        rework_usd=spent.by_hand,
        cost_per_solved_usd=spent.cost_per_solved,
        tiers={tier: tiers[tier] / tiers.total() for tier in ("light", "default", "max") if tiers[tier]},
        fallbacks=sum(status.usage.fallbacks for status in statuses),
        replay=any(status.replay for status in statuses),
    )


def grouped(runs: Iterable[StoredRun], by: str | None) -> list[Figures]:
    if by not in (None, "model", "skill", "name", "tenant") and not (by or "").startswith("label:"):
        raise InvalidInput(f"cannot group by {by!r:.100}; choose from model, skill, name, tenant and label:KEY")
    groups: dict[tuple[str, bool], list[list[StoredRun]]] = defaultdict(list)
    for run in runs:
        keys = {f"label:{key}": value for key, value in run.labels.items()}
        keys |= {"model": run.status.model or "", "skill": "+".join(run.status.skills)}
        keys |= {"name": run.name, "tenant": run.tenant}
        # Replays cost nothing, and would flatter any figure that they were mixed into.
        groups[keys.get(by) or "(none)" if by else "all", run.status.replay].append([run])
    return [figures(name, attempts, len(attempts)) for (name, _), attempts in sorted(groups.items())]


HEADING = ["SOLVED", "RATE (95%)", "COST", "COST/SOLVED", "TOKENS/SOLVED", "TIERS", "FALLBACKS", "ERRORS"]


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


def percent(rate: float, interval: tuple[float, float]) -> str:
    return f"{rate:.0%} ({interval[0]:.0%}-{interval[1]:.0%})"


def rows(all_figures: Iterable[Figures]) -> list[list[str]]:
    return [
        [
            found.name + " [replay]" * found.replay,
            f"{found.solved}/{found.attempts}",
            percent(found.solve_rate, found.interval),
            dollars(found.cost_usd),
            dollars(found.cost_per_solved_usd) if found.solved else "-",
            f"{found.tokens_per_solved:,.0f}" if found.solved else "-",
            ", ".join(f"{tier} {share:.0%}" for tier, share in found.tiers.items()) or "-",
            str(found.fallbacks),
            str(found.errors),
        ]
        for found in all_figures
    ]
