"""Makes untrusted text short, and keeps it from acting on a terminal."""

import re

# Control characters, the marks that reorder or break a line, and halves of surrogate pairs.
ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def inert(text: str) -> str:
    return ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    line = inert(text[: 2 * width].strip()).replace("\n", " ⏎ ").replace("\t", " ")
    return line if len(line) <= width and len(text) <= 2 * width else line[: width - 1] + "…"


def spelled_out(command: str) -> str:
    """In output, CR LF is just a line's end. In a command the CR is a character, and after a backslash it ends it."""
    return command.replace("\r", "\\r")


def excerpt(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    return (
        f"{text[: size // 3]}\n[… {len(text) - size:,} characters left out …]\n{text[len(text) - size + size // 3 :]}"
    )


def listing(paths: list[str], most: int = 10) -> str:
    return ", ".join(paths[:most]) + (f" and {len(paths) - most} more" if len(paths) > most else "")
