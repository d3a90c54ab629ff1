"""Proves that each quoted passage is in the source that it names. Sources are the inputs as they came in."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.agent.work import Work
from orchestrator.spec.run import CitationsCheck
from orchestrator.supervisor.protocol import Refused
from orchestrator.tools.documents import MAX_DOCUMENT, Documents, is_document

MAX_FILE, MAX_QUOTATIONS, MAX_PROBLEMS = 2**20, 1000, 8
SHORTEST_UNCITED = 4  # words. Fewer may be a term in scare quotes.
WITHIN_PARAGRAPH = r"(?:[^{}\n]|\n(?![ \t]*\n)){{1,2000}}+"
CITED = r"[*_.,;]*+\s{0,8}+(?:\[|\((?=[^\s()]+\.\w+[,:)]))"
QUOTATION = re.compile(
    rf"""(?ms:^[ ]*```.*?^[ ]*```)
    |(?:(?m:^>[ ]*(?![ "“`])(?P<block>[^\n\[]++))
       |(?P<ticks>``?)(?P<code>[^\n]{{1,2000}}?)(?P=ticks)
       |["“„«](?P<prose>{WITHIN_PARAGRAPH.format('"“”«»')})["“”»]
       |(?<!\w)['\u2018](?P<single>[^\n"“”]{{1,600}}?)['\u2019](?={CITED}))
    (?:{CITED}(?P<source>[^\[\]\n]{{1,300}}?)(?:\]|\)(?![^\[\n]*\])))?""",
    re.VERBOSE,
)
TURNS_THE_SENSE = re.compile(r"\b(not?|never|neither|nor|without|except|unless|only|exclud\w+)\b|n't").search
PLACE = re.compile(
    r"(?i)(.+?)(?:,\s*(page|p\.|sheet|slide)\s*(.+)|(?::|,\s*lines?\s*)(\d+)(?:\s*[-\u2013]\s*(\d+))?|,\s*(.*))?"
)
ALIKE = str.maketrans(
    {
        **dict.fromkeys('\u2018\u2019\u201a“”„«»"', "'"),
        **dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-"),
        "\xad": None,
    }
)


@dataclass(frozen=True)
class Quotation:
    text: str
    source: str | None


def quotations(memo: str) -> Iterator[Quotation]:
    for match in QUOTATION.finditer(memo):
        text = match["code"] or match["prose"] or match["single"] or match["block"]
        if text and (match["source"] or (not match["code"] and len(text.split()) >= SHORTEST_UNCITED)):
            yield Quotation(text, match["source"])


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(ALIKE).casefold().replace("\\|", "|").split())


def holds(source: str, quoted: str) -> bool:
    """Both are plain. An ellipsis skips text, but no `not`. `500` is not in `1,500`, nor `paid` in `unpaid`."""
    at = 0
    pieces = [piece for part in re.split(r"\[?\.\.\.\]?", quoted) if (piece := part.strip(" .,;"))]
    for piece in pieces:
        start = r"(?<!\w)(?<!\d[.,])" * piece[0].isalnum()
        end = r"(?!\w|[.,]\d)" * piece[-1].isalnum()
        if not (match := re.compile(start + re.escape(piece) + end).search(source, at)):
            return False
        if at and TURNS_THE_SENSE(source, at, match.start()):
            return False
        at = match.end()
    return bool(pieces)


def part_of(text: str, place: re.Match[str]) -> str:
    if place[4]:
        return "\n".join(text.split("\n")[max(int(place[4]) - 1, 0) : int(place[5] or place[4])])
    if not place[2]:  # Any other place, such as an annex, must at least be named in the source.
        return text if not place[6] or holds(plain(text), plain(place[6])) else ""
    kind, label = place[2].lower().replace("p.", "page"), place[3].strip(" '\"")
    _, *marked = re.split(rf"(?m)^\[{kind} (.*)\]$", text)
    sections = {plain(name): body for name, body in zip(marked[::2], marked[1::2], strict=True)}
    return sections.get(plain(label)) or sections.get(plain(label.partition(",")[0]), "")


class Sources:
    def __init__(self, work: Work, documents: Documents) -> None:
        self.inputs, self.documents = work.inputs, documents
        self.parts: dict[str, str] = {}

    async def problem(self, quotation: Quotation) -> str | None:
        shown = f'"{quotation.text:.80}"'
        if not quotation.source or not (place := PLACE.fullmatch(quotation.source.strip(" `"))):
            return f"{shown} names no source; follow it with [FILE, page N]"
        path = posixpath.normpath(place[1].strip(" `")).removeprefix("/workspace/")
        if not (node := self.inputs.file(path)):
            return f"{shown} cites {path}, which is not the path of an input"
        if quotation.source not in self.parts:
            try:
                content = node.read(MAX_DOCUMENT + 1)
                content = await self.documents.text(path, content) if is_document(path) else content
            except Refused as error:
                return f"{shown} cannot be checked against {path}: {error}"
            self.parts = {quotation.source: plain(part_of(content.decode(errors="replace"), place))}
        return (
            None
            if holds(self.parts[quotation.source], plain(quotation.text))
            else f"{shown} is not in [{quotation.source}]"
        )


async def citations_problem(work: Work, check: CitationsCheck, documents: Documents) -> str | None:
    if not (node := work.files.file(check.file)):
        return f"there is no file {check.file}"
    found = list(quotations(node.read(MAX_FILE).decode(errors="replace")))
    if node.size > MAX_FILE or len(found) > MAX_QUOTATIONS:
        return f"{check.file} is larger than {MAX_FILE >> 20} MiB or has more than {MAX_QUOTATIONS} quotations"
    sources = Sources(work, documents)
    by_source = sorted(set(found), key=lambda quotation: (quotation.source or "", quotation.text))
    problems = [problem for quotation in by_source if (problem := await sources.problem(quotation))]
    if not problems and len(by_source) < check.min:
        return f'it cites {len(by_source)} passages and needs {check.min}; write each as "passage" [FILE, page N]'
    return "; ".join(problems[:MAX_PROBLEMS]) or None
