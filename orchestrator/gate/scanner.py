"""Reads bash's words: quotes, escapes and expansions. What it does not know, it says it does not know."""

import re
from dataclasses import dataclass, field

from orchestrator.gate.words import Part, Word

MAX_PARTS = 10_000  # so that one call cannot hold up the controller's other Runs
BLANKS = re.compile(r"(?:[ \t]|\\\n)*+")
BARE = re.compile(r"""[^ \t\n\\'"`$;&|<>()]++""")
SINGLE_QUOTED = re.compile(r"'([^']*+)'")
C_QUOTED = re.compile(r"\$'((?:[^\\']|\\[^'])*+)'")
BACKTICKS = re.compile(r"`([^`\\]*+)`")
PARAMETER = re.compile(
    r"""\$(?:[A-Za-z_]\w*+|[\d@*#?!$-])
    |\$\{\#?(?:\w++(?:\[(?:[@*]|\d++)\])?|[@*#?!$])(?:(?::?[-+?]|[#%/^,])(?:[^`$'"\\{}()]|\$\w)*+|:[\d :-]++)?\}""",
    re.VERBOSE | re.ASCII,
)
ARITHMETIC = re.compile(r"(?:[\w \t+*/%<>=!&|^~?:,;-]|\$[\w?#]|\$\{\w++\})++|[()]", re.ASCII)


class Unclear(Exception):
    """From here on the text cannot be followed."""


@dataclass
class Script:
    commands: list[list[Word]] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)
    unclear: list[str] = field(default_factory=list)
    size: int = 0
    loops: bool = False
    is_bash: bool = True
    # Arithmetic evaluates a variable's text, which can hold a command, so it may use only those set to numbers.
    numbers: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    calculated: set[str] = field(default_factory=set)


class Scanner:
    def __init__(self, text: str, script: Script, depth: int = 0) -> None:
        self.text, self.script, self.depth, self.at = text, script, depth, 0

    def substitution(self) -> None:
        """Reads commands up to and with a closing parenthesis."""
        raise NotImplementedError

    def program(self) -> None:
        raise NotImplementedError

    def take(self, expected: re.Pattern[str]) -> re.Match[str] | None:
        if match := expected.match(self.text, self.at):
            self.at = match.end()
        return match

    def skip(self, literal: str) -> bool:
        if found := self.text.startswith(literal, self.at):
            self.at += len(literal)
        return found

    def sees(self, *literals: str) -> bool:
        return self.text.startswith(literals, self.at)

    def here(self) -> str:
        rest = self.text[self.at : self.at + 40]
        return f"what {rest!r} means" if rest else "how the text should end"

    def doubt(self) -> None:
        self.script.unclear.append(self.here())

    def bashism(self) -> None:
        """Another shell would read this as something else."""
        if not self.script.is_bash:
            self.doubt()

    def word(self) -> Word | None:
        parts: list[Part] = []
        while True:
            if match := self.take(BARE):
                parts.append(("bare", match[0]))
            elif match := self.take(SINGLE_QUOTED):
                parts.append(("quoted", match[1]))
            elif self.skip('"'):
                parts += self.interpolated('"')
            elif self.sees("$", "`"):
                parts.append(self.expansion(in_quotes=False))
            elif self.skip("<(") or self.skip(">("):
                self.substitution()
                parts += [("quoted", "/dev/fd/"), ("value", "…")]
            elif self.sees("\\\n ", "\\\n\t"):
                break
            elif self.skip("\\\n"):  # Bash joins lines before it looks for keywords, assignments and descriptors.
                self.doubt()
            elif self.sees("\\"):
                parts.append(("quoted", self.text[self.at + 1 : self.at + 2] or "\\"))
                self.at += 2
            else:
                break
        self.count(len(parts))
        return Word.of(parts) if parts else None

    def count(self, parts: int) -> None:
        self.script.size += parts
        if self.script.size > MAX_PARTS:
            raise Unclear(f"what more than {MAX_PARTS:,} words do")

    def interpolated(self, closing: str = "") -> list[Part]:
        """Text in double quotes, or without `closing` a here-document."""
        plain = re.compile(rf"[^\\`${closing}]++|\\([$`\\{closing}])|\\(\n)|\\")
        parts: list[Part] = [("quoted", "")]
        while not (self.skip(closing) if closing else self.at >= len(self.text)):
            if match := self.take(plain):
                parts.append(("quoted", "" if match[2] else match[1] or match[0]))
            elif self.sees("$", "`"):
                kind, text = self.expansion(in_quotes=True)
                parts.append(("value" if kind == "split" and "@" not in text else kind, text))
            else:
                raise Unclear(self.here())
        return parts

    def expansion(self, in_quotes: bool) -> Part:
        start = self.at
        self.count(1)  # now, since one word can hold any number of them
        if match := self.take(PARAMETER):
            return "value" if match[0] in ("$?", "$$", "$!", "$#") else "split", match[0]
        if match := self.take(BACKTICKS):
            type(self)(match[1], self.script, self.depth + 1).program()
        elif self.sees("$((") and self.arithmetic(self.at + 1):
            return "value", self.text[start : self.at]
        elif self.skip("$("):
            self.substitution()
        elif not in_quotes and (match := self.take(C_QUOTED)):
            return "value" if "\\" in match[1] or not self.script.is_bash else "quoted", match[1]
        elif self.sees("`", "${", "$[", "$\\\n") or (not in_quotes and self.sees("$'", '$"')):
            raise Unclear(self.here())
        else:
            self.at += 1
            return "quoted", "$"
        text = self.text[start : min(self.at, start + 80)]
        return "value" if text == "$(nproc)" else "split", text

    def arithmetic(self, start: int) -> bool:
        """Takes `((…))` if it is plain arithmetic. If not, it may be read as two subshells, in doubt."""
        at, depth = start + 2, 0
        while (match := ARITHMETIC.match(self.text, at)) and (depth or match[0] != ")"):
            self.count(match[0] in "()")
            at, depth = match.end(), depth + (match[0] == "(") - (match[0] == ")")
        if not self.text.startswith("))", at):
            self.doubt()
            return False
        self.calculate(self.text[start:at])
        self.at = at + 2
        return True

    def calculate(self, expression: str) -> None:
        self.script.calculated |= set(re.findall(r"\b[A-Za-z_]\w*|(?<=\$)\d|(?<=\$\{)\d+", expression))
