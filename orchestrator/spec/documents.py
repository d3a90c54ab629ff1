"""YAML to plain data, within bounds, remembering the line of each value."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from orchestrator.errors import InvalidInput

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 40
MAX_VALUES = 200_000  # in a file, counted with aliases expanded

Location = tuple[str | int, ...]


class Bare(str):
    """A scalar without quotes. Its field decides its type, so `1.10`, `no` and `true` stay as typed in a text field."""


def typed(value: Any) -> Any:
    """Gives bare scalars their JSON types, for fields that take any JSON."""
    match value:
        case dict():
            return {str(key): typed(item) for key, item in value.items()}
        case list():
            return [typed(item) for item in value]
        case Bare() if re.fullmatch(r"(?i)true|false|-?(0|[1-9]\d{0,99})(\.\d+)?(e[-+]?\d\d?)?", value):
            return json.loads(value.lower())
    return str(value) if isinstance(value, str) else value


@dataclass
class Document:
    source: str
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def position(self, location: Location = ()) -> str:
        while location not in self.lines:
            location = location[:-1]
        return f"{self.source}:{self.lines[location]}"


class Reader:
    def __init__(self, content: bytes, source: str) -> None:
        self.events: Iterator[Any] = yaml.parse(content, yaml.CSafeLoader)
        self.document = Document(source)
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.values = self.characters = 0

    def documents(self) -> Iterator[Document]:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.document = Document(self.document.source)
                self.document.data = self.value(next(self.events), ())
                if self.document.data is not None:
                    yield self.document

    def value(self, event: Any, location: Location) -> Any:
        self.document.lines.setdefault(location, line_of(event))
        values, characters = self.values, self.characters
        self.count(event, 1, len(getattr(event, "value", "")))
        if len(location) > MAX_DEPTH:
            raise self.error(event, f"nested more than {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, len(location))
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise self.error(event, f"{event.tag} is read as a YAML tag; put text that starts with ! in quotes")
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(location)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, (*location, index)) for index, item in enumerate(self.children())]
        elif event.implicit[0]:
            value = None if event.value in ("", "~", "null") else Bare(event.value)
        else:
            value = event.value
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - values, self.characters - characters
        return value

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise self.error(event, f"*{event.anchor} names no anchor; put text that starts with * in quotes")
        value, values, characters = self.anchors[event.anchor]
        self.count(event, values, characters)
        if depth + height(value) > MAX_DEPTH:
            raise self.error(event, f"nested more than {MAX_DEPTH} levels deep")
        return value

    def mapping(self, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key in self.children():
            if not isinstance(key, yaml.ScalarEvent):
                raise self.error(key, "a key must be text; put text that starts with { or [ in quotes")
            if key.value in own:
                raise self.error(key, f"{key.value!r} is given twice")
            self.document.lines[*location, key.value] = line_of(key)
            value = self.value(next(self.events), (*location, key.value))
            if key.value != "<<":
                own[key.value] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self.error(key, "<< can only merge mappings")
                merged = part | merged
        return merged | own

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def count(self, event: Any, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES or self.characters > 4 * MAX_BYTES:
            raise self.error(event, f"expands to more than {MAX_VALUES:,} values or {4 * MAX_BYTES >> 20} MiB")

    def error(self, event: Any, message: str) -> InvalidInput:
        return InvalidInput(f"{self.document.source}:{line_of(event)}: {message}")


def line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


def height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(height, value.values() if isinstance(value, dict) else value), default=0)


def parse_documents(content: bytes, source: str) -> list[Document]:
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{source}: larger than {MAX_BYTES >> 20} MiB; give large content as an input file")
    content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n")  # Files that were joined each bring their own.
    try:
        return list(Reader(content, source).documents())
    except yaml.MarkedYAMLError as error:
        line = getattr(error.problem_mark, "line", 0) + 1
        text = b"".join(content.splitlines()[line - 1 : line]).decode(errors="replace")
        hints = {"\t": "; indent with spaces, not tabs", "\xa0": "; the line holds a no-break space"}
        hint = "".join(hint for mark, hint in hints.items() if mark in text)
        hint += "; remove the Markdown fence" * text.startswith("```")
        is_key_before = line > 1 and ":\xa0".encode() in b"".join(content.splitlines()[line - 2 : line - 1])
        hint += "; the line before holds a no-break space" * is_key_before
        hint += "; put text that holds ': ' in quotes" * (not hint and "mapping values" in str(error.problem))
        raise InvalidInput(f"{source}:{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise InvalidInput(f"{source}:{line}: {error.reason}; save the file as UTF-8 text") from None
