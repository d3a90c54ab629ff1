"""Runs untrusted agent tasks in sandboxes, behind a policy, with a verified result and a full record."""

TYPE_CHECKING = False  # Even `typing` costs each command some milliseconds.
if TYPE_CHECKING:
    from orchestrator.api import Result, connect, run, run_all
    from orchestrator.desk.desk import Answer, Desk
    from orchestrator.errors import InvalidInput, Phase, Stop
    from orchestrator.spec.run import Check, Input, Limits, RunSpec

__all__ = [
    "Answer",
    "Check",
    "Desk",
    "Input",
    "InvalidInput",
    "Limits",
    "Phase",
    "Result",
    "RunSpec",
    "Stop",
    "connect",
    "run",
    "run_all",
]
_MODULES = ("errors", "spec.run", "desk.desk", "api")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Nothing is loaded until it is used."""
        from importlib import import_module

        for module in (import_module(f"{__name__}.{module}") for module in _MODULES) if name in __all__ else ():
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
