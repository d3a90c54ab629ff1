"""The checks that are made in the controller."""

import json
import math

from orchestrator.agent.work import Work
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.spec.run import JsonCheck
from orchestrator.supervisor.protocol import Refused

MAX_JSON_BYTES = 32 * 2**20


def file_problem(work: Work, glob: str) -> str | None:
    return None if work.matching([glob]) else f"there is no file {glob}"


def reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def json_problem(work: Work, check: JsonCheck) -> str | None:
    import jsonschema
    import referencing.exceptions

    if not (node := work.files.file(check.file)):
        return f"there is no file {check.file}"
    if node.size > MAX_JSON_BYTES:
        return f"{check.file} is larger than {MAX_JSON_BYTES >> 20} MiB"
    # With an empty registry, a $ref never fetches anything.
    kind = jsonschema.validators.validator_for(check.schema_)
    validator = kind(check.schema_, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)
    try:
        errors = validator.iter_errors(json.loads(node.read(MAX_JSON_BYTES), parse_constant=reject_constant))
        return (
            "; ".join(
                f"at {error.json_path}: {error.message[-300:]}" for error, _ in zip(errors, range(5), strict=False)
            )
            or None
        )
    except (ValueError, RecursionError) as error:
        return f"{check.file} is not JSON: {error}"
    except referencing.exceptions.Unresolvable as error:
        return f"the schema refers to {error.ref}, which is not in it"


async def read_reward(sandbox: Sandbox, folder: str) -> float | None:
    """As Harbor has it: reward.json wins over reward.txt. Of several numbers it is `reward`, else the lowest."""
    for name in ("reward.json", "reward.txt"):
        try:
            value = json.loads((await sandbox.file("read", path=f"{folder}/{name}", line=1, size=2**16))[1])
            reward = float(value.get("reward", min(value.values())) if isinstance(value, dict) else value)
        except Refused:
            continue
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None
        return reward if math.isfinite(reward) else None
    return None
