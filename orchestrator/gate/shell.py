"""Finds what shell text would do, in one pass, for the part of bash's grammar that ordinary commands use.

General parsers agree with bash on what is valid far more than on what it means, and tree-sitter's takes quadratic time
and memory on text that a model could write. Here, all that is not spelled out is reported as unclear.
"""

import re

from orchestrator.gate.scanner import BLANKS, Scanner, Script, Unclear
from orchestrator.gate.words import Word
from orchestrator.spec.globs import alternatives

MAX_DEPTH = 40
DECLARATIONS = ("declare", "typeset", "export", "local", "readonly", "unset")
END = r"(?=[ \t\n;&|()]|[<>](?!\()|\Z)"
KEYWORD = re.compile(rf"(?:if|then|elif|else|fi|while|until|for|in|do|done|case|esac|[{{}}!]|\[\[){END}")
COMMENT = re.compile(r"#[^\n]*+")
JOINER = re.compile(r"&&|\|[|&]?")
SEPARATOR = re.compile(r";(?![;&])|&")
CASE_END = re.compile(r";;&?|;&")
REDIRECTION = re.compile(r"(\d++|\{\w++\})?(<<<|<<-?|<[>&]|>[>&|]|[<>](?!\())|(&>>?)", re.ASCII)
DESCRIPTOR = re.compile(rf"\d++-?{END}|-", re.ASCII)
DELIMITER = re.compile(rf"""(?:(['"])([\w .-]++)\1|(\\?)([\w.-]++)){END}""")
NAME = re.compile(rf"[A-Za-z_]\w*+{END}", re.ASCII)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)\+?=", re.ASCII)
SUBSCRIPT = re.compile(r"\w++\[")
PIECE = r"[\w./-]{1,120}+"  # short, since each option repeats it
BRACE_LIST = re.compile(rf"(?:{PIECE})?+(?:\{{{PIECE}(?:,{PIECE}){{1,9}}\}}(?:{PIECE})?+){{1,2}}{END}")
TEST_OPERATOR = re.compile(r"&&|\|\|?|[<>](?!\()|[()]")
NUMBER = re.compile(r"-?\d+|\{\d+\.\.\d+\}|\$\(seq[ \d]+\)|\$\?|\$\(\([^()]*\)\)").fullmatch
READS_INTO_VARIABLES = ("read", "printf", "getopts", "mapfile", "readarray", "wait")


def parse(text: str, is_bash: bool = True, size: int = 0) -> Script:
    """`size` is that of the text already read for the same call."""
    script = Script(is_bash=is_bash, size=size)
    try:
        Parser(text, script).program()
    except Unclear as what:
        script.unclear.append(str(what))
    filled = [words for words in script.commands if any(word.text in READS_INTO_VARIABLES for word in words[:3])]
    numbers = script.numbers - script.texts - {word.text.removeprefix("-v") for words in filled for word in words}
    if unknown := {name for name in script.calculated if name not in numbers or not name.islower()}:
        script.unclear.append(f"whether {min(unknown)} is a number")
    return script


class Parser(Scanner):
    is_substituted = False

    def __init__(self, text: str, script: Script, depth: int = 0) -> None:
        super().__init__(text, script, depth)
        self.documents: list[tuple[str, bool, bool]] = []  # delimiter, whether it is quoted, whether tabs are stripped

    def program(self) -> None:
        self.commands()
        if self.at < len(self.text) or self.documents:
            raise Unclear(self.here())

    def substitution(self) -> None:
        outer = self.documents, self.is_substituted
        self.documents, self.is_substituted = [], True
        self.commands()
        self.expect(not self.documents and self.skip(")"))
        self.documents, self.is_substituted = outer

    def expect(self, condition: object) -> None:
        if not condition:
            raise Unclear(self.here())

    def keyword(self, *expected: str) -> bool:
        self.take(BLANKS)
        return bool((match := KEYWORD.match(self.text, self.at)) and match[0] in expected and self.take(KEYWORD))

    def skip_lines(self) -> None:
        while self.take(BLANKS) and (self.take(COMMENT) or self.sees("\n")):
            if self.skip("\n"):
                self.read_documents()

    def commands(self) -> None:
        """As many as follow."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unclear(f"what is nested more than {MAX_DEPTH} levels deep")
        self.skip_lines()
        while self.command():
            self.take(BLANKS)
            while self.take(JOINER):
                self.skip_lines()
                self.expect(self.command())
                self.take(BLANKS)
            if not (self.take(SEPARATOR) or self.sees("\n", "#")):
                break
            self.skip_lines()
        self.depth -= 1

    def block(self, closing: str) -> None:
        self.commands()
        self.expect(self.keyword(closing))

    def command(self) -> bool:
        while self.keyword("!"):
            pass
        if not self.compound():
            return not KEYWORD.match(self.text, self.at) and self.simple()
        while self.take(BLANKS) and self.redirection():
            pass
        return True

    def compound(self) -> bool:
        if self.sees("((") and self.arithmetic(self.at):
            self.bashism()
        elif self.skip("("):
            self.commands()
            self.expect(self.skip(")"))
        elif self.keyword("{"):
            self.block("}")
        elif self.keyword("if"):
            self.conditional()
        elif self.keyword("while", "until"):
            self.commands()
            self.loop_body()
        elif self.keyword("for"):
            self.for_header()
            self.loop_body()
        elif self.keyword("case"):
            self.case()
        elif self.keyword("[["):
            self.test()
        else:
            return False
        return True

    def conditional(self) -> None:
        self.block("then")
        self.commands()
        while self.keyword("elif"):
            self.block("then")
            self.commands()
        if self.keyword("else"):
            self.commands()
        self.expect(self.keyword("fi"))

    def for_header(self) -> None:
        self.take(BLANKS)
        if self.sees("(("):
            self.script.numbers |= set(re.findall(r"^\(\( *(\w+) *= *\d+ *;", self.text[self.at : self.at + 100]))
            self.expect(self.arithmetic(self.at))
        elif name := self.take(NAME):
            self.assign(name[0], self.words() if self.keyword("in") else [])
        self.take(BLANKS)
        self.skip(";")
        self.skip_lines()

    def loop_body(self) -> None:
        self.script.loops = True
        self.expect(self.keyword("do"))
        self.block("done")

    def case(self) -> None:
        self.take(BLANKS)
        self.expect(self.word() and self.keyword("in"))
        self.skip_lines()
        while not self.keyword("esac"):
            self.skip("(")
            while len(self.words()) == 1 and self.skip("|"):
                pass
            self.expect(self.skip(")"))
            self.commands()
            if not self.take(CASE_END):
                return self.expect(self.keyword("esac"))
            self.skip_lines()
        return None

    def test(self) -> None:
        self.bashism()
        words: list[Word] = []
        depth = 0
        while self.take(BLANKS) and not (self.sees("]]") and self.text[self.at - 1] in " \t" and not depth):
            if operator := self.take(TEST_OPERATOR):
                depth += (operator[0] == "(") - (operator[0] == ")")
            else:
                words.append(self.required_word())
        self.expect(self.take(re.compile(rf"\]\]{END}")))
        for before, operator_word, after in zip(words, words[1:], words[2:], strict=False):
            if operator_word.text in ("-eq", "-ne", "-lt", "-le", "-gt", "-ge"):
                self.calculate(f"{before.text} {after.text}")
                if not re.fullmatch(r"[-\w${}?# ]*", f"{before.text} {after.text}"):
                    self.doubt()
        self.script.commands.append([Word("test"), *words])

    def required_word(self) -> Word:
        if self.sees("#") or not (word := self.word()):
            raise Unclear(self.here())
        return word

    def words(self) -> list[Word]:
        found = []
        while self.take(BLANKS) and not self.sees("#") and (word := self.word()):
            found.append(word)
        return found

    def simple(self) -> bool:
        start = self.at
        words: list[Word] = []
        while self.take(BLANKS) and not self.sees("#"):
            declares = bool(words) and words[0].text in DECLARATIONS
            if self.redirection() or ((declares or not words) and self.assignment()):
                continue
            self.expect(words or not SUBSCRIPT.match(self.text, self.at))
            if self.script.is_bash and (braces := self.take(BRACE_LIST)):
                self.count(len(options := alternatives(braces[0])))
                words += map(Word, options)
            elif not (word := self.word()):
                break
            elif not declares:
                words.append(word)
            elif not re.fullmatch(r"\w+|-[rxpv]+", word.text):  # -n and -i make later assignments run code
                self.doubt()
        if len(words) == 1 and self.skip("()"):  # A function can stand in for any program.
            self.script.unclear.append(f"what the function {words[0].text:.40} stands for")
            self.skip_lines()
            self.expect(self.compound())
        elif words:
            self.script.commands.append(words)
        return self.at > start

    def assignment(self) -> bool:
        if not (match := self.take(ASSIGNMENT)):
            return False
        if self.skip("("):
            values = self.words()
            self.expect(self.take(re.compile(rf"\){END}")) and not any(v.text.startswith("[") for v in values))
        else:
            values = list(filter(None, [self.word()]))
        self.assign(match[1], values)
        return True

    def assign(self, name: str, values: list[Word]) -> None:
        is_number = values and all(
            NUMBER(value.text) and (not value.exact or "$" not in value.text) for value in values
        )
        (self.script.numbers if is_number else self.script.texts).add(name)

    def redirection(self) -> bool:
        if not (match := self.take(REDIRECTION)):
            return False
        operator = match[2] or match[3]
        if match[3] or len(match[1] or "") > 1:
            self.bashism()
        self.expect(len(match[1] or "") < 5 and "{" not in match[0])
        self.take(BLANKS)
        if operator in ("<<", "<<-"):
            if not (delimiter := self.take(DELIMITER)):
                raise Unclear(self.here())
            self.documents.append((delimiter[2] or delimiter[4], bool(delimiter[1] or delimiter[3]), operator == "<<-"))
        elif operator.endswith("&"):  # Anything but a descriptor would be expanded twice.
            self.expect(self.take(DESCRIPTOR))
        else:
            target = self.required_word()
            if operator != "<<<" and target.text != "/dev/fd/…":
                (self.script.writes if ">" in operator else self.script.reads).append(target)
        return True

    def read_documents(self) -> None:
        documents, self.documents = self.documents, []
        for delimiter, is_quoted, strips_tabs in documents:
            # Inside $(…), bash also ends it at a line that starts with the delimiter and has a parenthesis.
            indent = "\t*+" * strips_tabs
            early = r"(?P<early>[^)\n]*+\).*+)?" * self.is_substituted
            end = re.compile(rf"(?m)^{indent}{re.escape(delimiter)}{early}$").search(self.text, self.at)
            if not end or end.lastgroup:
                raise Unclear(f"where the here-document {delimiter} ends")
            if not is_quoted:
                self.expect("\\\n" not in (body := self.text[self.at : end.start()]))
                Parser(body, self.script, self.depth).interpolated()
            self.at = min(end.end() + 1, len(self.text))
