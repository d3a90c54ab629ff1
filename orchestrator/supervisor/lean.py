"""Imports are most of a supervisor's start. This spares it those that asyncio does not need."""

import sys
from types import ModuleType


class Deferred(ModuleType):
    """Knows the few names that asyncio reads as it loads. For any other, it becomes the real module."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # The import system probes for these.
            raise AttributeError(name)
        if sys.modules[self.__name__] is self:
            del sys.modules[self.__name__]
        return getattr(__import__(self.__name__), name)


class Silence:
    """A logger for a program that prints nothing."""

    def __getattr__(self, _: str) -> object:
        return lambda *_, **__: None


def spare_imports() -> None:
    sys.modules["ssl"] = None  # type: ignore[assignment]  # asyncio does without it
    known: dict[str, dict[str, object]] = {
        "logging": {"getLogger": lambda _: Silence(), "DEBUG": 10},
        "subprocess": {"PIPE": -1, "STDOUT": -2, "DEVNULL": -3},
        "traceback": {"extract_stack": lambda *_: []},  # for debug mode
        "inspect": {},
        "linecache": {},
    }
    for name in known.keys() - sys.modules.keys():
        vars(sys.modules.setdefault(name, Deferred(name))).update(known[name])
