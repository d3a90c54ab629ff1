"""The numbers behind the console's bars and charts."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

from orchestrator.evaluate.figures import Spending, dollars, spending
from orchestrator.record.events import RunPinned
from orchestrator.record.status import Outcome, Rework, Status
from orchestrator.spec.units import format_duration, parse_duration

DAY = 86400


class Gauge(NamedTuple):
    label: str
    used: str
    limit: str
    share: float


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else format_duration(round(seconds))


def gauges(status: Status, pinned: RunPinned, seconds: float) -> list[Gauge]:
    usage, limits = status.usage, pinned.limits

    def counted(label: str, used: int, limit: int) -> Gauge:
        return Gauge(label, f"{used:,}", f"{limit:,}", used / limit)

    found = [
        Gauge("Time", duration(seconds), limits["time"], seconds / parse_duration(limits["time"])),
        counted("Calls", usage.tool_calls, limits["toolCalls"]),
    ]
    found += [counted("Steps", usage.steps, limits["steps"])] * ("agent" in pinned.models)
    cost = dollars(usage.cost_usd if usage.tokens else 0)
    spent = Gauge("Cost", cost, f"${limits['costUSD']:g}", (usage.cost_usd or 0) / limits["costUSD"])
    return found + [counted("Tokens", usage.tokens, limits["tokens"]), spent] * bool(pinned.models)


class Costs:
    """Over the last days, in UTC. Replays cost nothing, and are left out."""

    def __init__(self, read: Callable[[float], list[Outcome]], rework: Mapping[str, Sequence[Rework]], days: int):
        first = int(time.time() // DAY) - days + 1
        self.runs, self.rework = [run for run in read(first * DAY) if run.model != "replay"], rework
        self.total, daily = self.spent(self.runs), self.by(lambda run: str(int(run.created // DAY)))
        self.days: list[tuple[date, Spending | None]] = [
            (datetime.fromtimestamp(day * DAY, UTC).date(), daily.get(str(day))) for day in range(first, first + days)
        ]
        self.in_dollars = any(spent.cost_per_solved for spent in daily.values()) or not self.total.tokens
        self.top = round_up(max((self.value(spent) or 0 for spent in daily.values()), default=0) or 1)

    def spent(self, runs: list[Outcome]) -> Spending:
        return spending([(run,) for run in runs], self.rework)

    def by(self, key: Callable[[Outcome], str]) -> dict[str, Spending]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[key(run)].append(run)
        return {name: self.spent(runs) for name, runs in sorted(groups.items())}

    def value(self, spent: Spending) -> float | None:
        """Tokens stand in where no price is known."""
        return spent.cost_per_solved if self.in_dollars else spent.tokens_per_solved

    def label(self, value: float) -> str:
        return f"${value:,.4f}".rstrip("0").rstrip(".") if self.in_dollars else f"{value:,.0f}"


def round_up(value: float) -> float:
    """To a number that four ticks divide evenly."""
    unit: float = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= value)
