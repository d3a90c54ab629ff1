"""Runs fixed commands through the gate, in place of a model."""

from orchestrator.agent.limits import Budget
from orchestrator.errors import Stop
from orchestrator.gate.gate import Origin
from orchestrator.tools.bench import Bench
from orchestrator.tools.shell import Shell


async def run_lines(lines: list[str], origin: Origin, shell: Shell, bench: Bench, budget: Budget) -> Stop | None:
    """Returns the first failure. A script goes on past it; setup does not."""
    failure = None
    for number, line in enumerate(lines, 1):
        call_id = (
            f"{origin}-{number}" if bench.monitor.purpose == "task" else f"{bench.monitor.purpose}-{origin}-{number}"
        )
        if origin == "script" and call_id not in bench.past.decided:
            budget.before_call()
        result = await bench.use(shell, {"command": line}, call_id, origin, shell.cwd)
        if result.failed and not failure:
            reason = "CommandRefused" if result.refused else "CommandFailed"
            failure = Stop(reason, f"{origin} line {number}: {result.text.strip()[-500:]}")
        if failure and origin == "setup":
            break
    return failure
