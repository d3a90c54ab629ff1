"""Solve rates, and cost per solved task."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pydantic import Field

from orchestrator.record.status import Rework, Status
from orchestrator.spec.base import Data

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


def is_solved(status: Status, rework: Sequence[Rework]) -> bool:
    return next((entry.solved for entry in reversed(rework) if entry.solved is not None), status.solved)


def figures(name: str, attempts: Sequence[Sequence[Status]], tasks: int, rework: Mapping[str, list[Rework]]) -> Figures:
    """An attempt is the Runs that it took, oldest first: all are paid for, and the last decides.

    Repeats of one task are not independent, so the interval counts tasks, not attempts.
    """
    statuses = [status for runs in attempts for status in runs]
    solved = sum(is_solved(runs[-1], rework.get(runs[-1].id, ())) for runs in attempts)
    by_hand = sum(entry.cost_usd for status in statuses for entry in rework.get(status.id, ()))
    is_priced = not any(status.usage.unpriced_tokens for status in statuses)
    cost = sum(status.usage.cost_usd or 0 for status in statuses) + by_hand if is_priced else None
    tokens = sum(status.usage.tokens for status in statuses)
    tiers = sum((Counter(status.usage.tiers) for status in statuses), Counter[str]())
    rate = solved / len(attempts) if attempts else 0
    return Figures(
        name=name,
        runs=len(statuses),
        attempts=len(attempts),
        solved=solved,
        solve_rate=rate,
        interval=wilson(rate, tasks),
        errors=sum(runs[-1].phase in ("Error", "Cancelled") for runs in attempts),
        tokens=tokens,
        tokens_per_solved=tokens / solved if solved else None,
        cost_usd=cost,
        rework_usd=by_hand,
        cost_per_solved_usd=cost / solved if solved and cost is not None else None,
        tiers={tier: tiers[tier] / tiers.total() for tier in ("light", "default", "max") if tiers[tier]},
        fallbacks=sum(status.usage.fallbacks for status in statuses),
        replay=any(status.replay for status in statuses),
    )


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
