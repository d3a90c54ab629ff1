"""Shell words, of which some are known exactly and others only in part."""

import re
from dataclasses import dataclass
from typing import Literal

from orchestrator.spec.globs import alternatives, word_glob

Part = tuple[Literal["quoted", "bare", "value", "split"], str]
"""Quoted or bare text, or an expansion that gives one word (`value`) or any number of them (`split`)."""

WILDCARD = re.compile(r"[*?\[\]]")


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    exact: bool = True
    prefix: str = ""
    suffix: str = ""
    """What every value of an inexact word starts and ends with."""
    is_file_glob: bool = False

    @classmethod
    def of(cls, parts: list[Part]) -> "Word":
        text = "".join(piece for _, piece in parts)
        # In the outline, only what the shell will act on keeps its meaning.
        outline = "".join(p if kind == "bare" else ("_" if kind == "quoted" else "$") * len(p) for kind, p in parts)
        opened = outline.find("{")
        braces = opened >= 0 and re.search(r",|\.\.", outline[opened : outline.rfind("}") + 1]) is not None
        brackets = 0 <= outline.find("[") < outline.rfind("]")
        special = "$*?" + "{}" * braces + "[]" * brackets
        marks = [at for mark in special for at in (outline.find(mark), outline.rfind(mark)) if at >= 0]
        if outline.startswith("~"):
            return cls(text, exact=False, prefix="/" if outline == "~" or outline.startswith("~/") else "")
        if not marks:
            return cls(text)
        if any(kind == "split" for kind, _ in parts):
            return cls(text, exact=False)
        only_globs = "$" not in outline and not braces and not re.search(r"(^|/)\.[*?\[]", text)
        return cls(text, False, text[: min(marks)], text[max(marks) + 1 :], only_globs)

    def matches(self, glob: str) -> bool:
        """Whatever its value turns out to be."""
        if self.exact:
            return bool(word_glob(glob)(self.text))
        return any(
            option.count("*") == len(WILDCARD.findall(option)) == 1
            and self.prefix.startswith(option.partition("*")[0])
            and self.suffix.endswith(option.partition("*")[2])
            and (self.is_file_glob or self.prefix or self.suffix)
            for option in alternatives(glob)
        )

    def may_match(self, glob: str) -> bool:
        if self.exact:
            return bool(word_glob(glob)(self.text))
        for option in alternatives(glob):
            pieces = WILDCARD.split(option)
            starts = pieces[0].startswith(self.prefix) or (len(pieces) > 1 and self.prefix.startswith(pieces[0]))
            ends = pieces[-1].endswith(self.suffix) or (len(pieces) > 1 and self.suffix.endswith(pieces[-1]))
            if starts and ends:
                return True
        return False


UNKNOWN = Word("…", exact=False)
