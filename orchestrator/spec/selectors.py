"""Kubernetes' equality selectors: `a=b`, `a!=b`, `a` and `!a`, joined by commas."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.errors import InvalidInput
from orchestrator.text import inert

MAX_TERMS = 50


class Term(NamedTuple):
    key: str
    value: str | None
    wanted: bool

    def holds(self, labels: Mapping[str, str]) -> bool:
        return (self.key in labels and self.value in (None, labels[self.key])) == self.wanted


def terms(selector: str) -> list[Term]:
    found = []
    for term in filter(None, map(str.strip, inert(selector).split(","))):
        match = re.fullmatch(r"(!?)([^!=\s]+)(?:\s*(!=|==?)([^!=]*))?", term)
        if not match or (match[1] and match[3]):
            raise InvalidInput(f"{term!r:.100} is not a selector; write key=value, key!=value, key or !key")
        found.append(Term(match[2], match[4] and match[4].strip(), not match[1] and match[3] != "!="))
    if len(found) > MAX_TERMS:
        raise InvalidInput(f"a selector has at most {MAX_TERMS} terms")
    return found
