"""Globs over words and over paths. Matching never backtracks exponentially."""

import fnmatch
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
MAX_ALTERNATIVES, MAX_CHARACTERS = 1000, 2**16  # of one glob, with its alternatives spelled out
MAX_TOGETHER, COST_OF_ONE = 2**19, 32


def alternatives(pattern: str) -> list[str]:
    """Expands `{a,b}`."""
    found = [""]
    for index, part in enumerate(re.split(r"\{([^{},]*(?:,[^{},]*)+)\}", pattern)):
        options = part.split(",") if index % 2 else [part]
        if len(found) * len(options) > MAX_ALTERNATIVES:
            raise ValueError(f"{pattern[:80]!r} has more than {MAX_ALTERNATIVES} alternatives")
        if sum(map(len, found)) * len(options) + sum(map(len, options)) * len(found) > MAX_CHARACTERS:
            raise ValueError(f"{pattern[:80]!r} stands for more than {MAX_CHARACTERS:,} characters")
        found = [start + option for start in found for option in options]
    return found


def require_modest(value: object) -> None:
    """Bounds all the globs in a manifest's data together, before any of them is compiled."""
    pending, room = [value], MAX_TOGETHER
    while pending:
        match pending.pop():
            case str() as text:
                try:
                    room -= sum(len(option) + COST_OF_ONE for option in alternatives(text))
                except ValueError:  # Its own field will say what is wrong with it.
                    room -= MAX_CHARACTERS
            case dict() as fields:
                pending += [item for name, item in fields.items() if name != "reason"]
            case list() as items:
                pending += items
        if room < 0:
            raise ValueError(f"its globs and examples stand for more than {MAX_TOGETHER:,} characters together")


@functools.lru_cache(4096)
def word_glob(*patterns: str) -> Callable[[str], object]:
    """Tests a whole word against any of the patterns. `*` matches any text, slashes too."""
    translated = [fnmatch.translate(option) for pattern in patterns for option in alternatives(pattern)]
    return re.compile("|".join(translated) or "(?!)").match


def sequence_matches(patterns: Sequence[str], items: Sequence[T], matches: Callable[[str, T], object]) -> bool:
    """Each pattern matches one item, and `**` any number of them."""
    reached = {0}
    for pattern in patterns:
        if pattern == "**":
            reached = set(range(min(reached), len(items) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(items) and matches(pattern, items[at])}):
            return False
    return len(items) in reached


def composed(path: str) -> str:
    """macOS often stores an accent apart from its letter, where a keyboard types the two as one."""
    return unicodedata.normalize("NFC", path)


class PathGlobs:
    """Globs relative to a root. `*` stays within a name, `**` crosses folders, and a folder brings what it holds."""

    def __init__(self, patterns: Iterable[str]) -> None:
        options = [composed(option).strip("/") for pattern in patterns for option in alternatives(pattern)]
        # `**/NAME` is by far the commonest form, and all of those are tested as one expression.
        anywhere = {option for option in options if re.fullmatch(r"\*\*/[^/]+", option)}
        self.name_matches = word_glob(*sorted(option[3:] for option in anywhere))
        self.others = [["**"] if o == "." else [*o.split("/"), "**"] for o in options if o not in anywhere]

    def __contains__(self, path: str) -> bool:
        names = composed(path).split("/")
        return any(map(self.name_matches, names)) or any(
            # The equality lets `app/[id].tsx` name itself.
            sequence_matches(pattern, names, lambda glob, name: glob == name or word_glob(glob)(name))
            for pattern in self.others
        )
