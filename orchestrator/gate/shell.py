"""Finds what shell text would do.

tree-sitter agrees with bash on what is valid far more than on what it means. So only listed kinds of node count as
understood, the text of every leaf and gap is checked as well, and all else is reported as unclear.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from orchestrator.gate.words import UNKNOWN, Part, Word

PARSER = Parser(Language(tree_sitter_bash.language()))
MAX_DEPTH = 24

# fmt: off
STRUCTURES = {
    "program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "if_statement", "elif_clause",
    "else_clause", "while_statement", "do_group", "variable_assignments", "case_statement", "case_item",
}
EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"}
WORDS = EXPANSIONS | {
    "word", "number", "string", "raw_string", "ansi_c_string", "concatenation", "process_substitution",
    "brace_expression", "extglob_pattern", "variable_name", "test_operator", "regex",
}
# fmt: on
REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}

BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*").fullmatch
SPACE = re.compile(rb"(?:\\\n)*[ \t](?:[ \t]|\\\n)*").fullmatch
BARE = re.compile(r"""(?:\\[^\n]|[^\\\s`'"$;&|<>()]|\$(?![\w({\['"@*#?!$-]))*""", re.ASCII).fullmatch
LITERAL = re.compile(r"(?:\\.|[^\\`$]|\$(?![\w({\[@*#?!$-]|\\\n))*", re.DOTALL).fullmatch
PARAMETER = re.compile(
    r"""\$(?:\w+|[@*#?!$-])
    |\$\{\#?(?:\w+(?:\[(?:[@*]|\d+)\])?|[@*#?!$])(?:(?::?[-+?]|[#%/^,])(?:[^`$'"\\{}()]|\$\w)*|:[\d :-]+)?\}""",
    re.VERBOSE | re.ASCII,
).fullmatch
ARITHMETIC = re.compile(r"(?:[\w \t+*/%<>=!&|^~?:,;()-]|\$[\w?#]|\$\{\w+\})*", re.ASCII).fullmatch


@dataclass
class Script:
    commands: list[list[Word]] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    """Those that it sets."""
    unclear: list[str] = field(default_factory=list)
    loops: bool = False


def parse(text: str) -> Script:
    return Reader(text.encode(errors="replace")).read()


class Reader:
    def __init__(self, source: bytes) -> None:
        self.source, self.script = source, Script()
        self.pending: list[Node] = []
        self.stray: dict[int, list[Node]] = {}  # arguments that the grammar files under a redirection
        # Arithmetic evaluates a variable's text, which can hold a command, so it may only use those set to numbers.
        self.calculated: set[str] = set()
        self.numbers: set[str] = set()
        self.texts: set[str] = set()

    def read(self) -> Script:
        root = PARSER.parse(self.source).root_node
        if root.has_error or not BLANK(self.source[: root.start_byte] + self.source[root.end_byte :]):
            self.script.unclear.append("what it means, since it does not parse")
        self.pending.append(root)
        while self.pending:
            self.statement(self.pending.pop())
        self.texts |= {word.text for command in self.script.commands if sets_variables(command) for word in command}
        if unknown := {name for name in self.calculated if name not in self.numbers - self.texts or not name.islower()}:
            self.script.unclear.append(f"whether {min(unknown)} is a number")
        return self.script

    def text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace")

    def doubt(self, node: Node) -> None:
        excerpt = self.source[node.start_byte : min(node.end_byte, node.start_byte + 60)].decode(errors="replace")
        self.script.unclear.append(f"what {excerpt!r} means")

    def queue(self, node: Node) -> None:
        """Whatever a node holds, with nothing but blanks between."""
        at = node.start_byte
        for child in (children := node.children):
            if not BLANK(self.source, at, child.start_byte):
                self.doubt(node)
            at = child.end_byte
        self.pending += [child for child in reversed(children) if child.is_named]

    def statement(self, node: Node) -> None:
        kind = node.type
        self.script.loops |= kind == "do_group"
        if kind == "compound_statement" and node.children[0].type == "((":
            self.arithmetic(node, self.text(node))
        elif kind in STRUCTURES:
            self.queue(node)
        elif kind in WORDS:
            self.word(node)
        elif kind in REDIRECTS:
            self.redirect(node)
        elif handler := getattr(self, f"on_{kind}", None):
            handler(node)
        else:
            self.doubt(node)
            self.pending += node.named_children

    def on_comment(self, node: Node) -> None:
        at = node.start_byte
        while self.source.endswith(b"\\\n", 0, at):
            at -= 2
        if at and (self.source[at - 1] not in b" \t\n;&|(" or self.source[at - 2 : at - 1] == b"\\"):
            self.doubt(node)

    def on_redirected_statement(self, node: Node) -> None:
        last = node.child_by_field_name("body")
        while last and last.type in ("list", "pipeline", "negated_command", "redirected_statement"):
            last = last.child_by_field_name("body") if last.type == "redirected_statement" else last.named_children[-1]
        if stray := [word for child in node.children for word in stray_arguments(child)]:
            if last and last.type == "command":
                self.stray[last.id] = stray + self.stray.get(last.id, [])
            else:
                self.doubt(node)
        self.check_spacing(node)
        self.pending += reversed(node.named_children)

    def check_spacing(self, node: Node) -> None:
        """The grammar splits a word at a backslash-newline, where bash joins it."""
        for before, after in pairwise(node.children):
            may_touch = after.type in REDIRECTS or (node.type in REDIRECTS and before.type not in WORDS)
            gap = self.source[before.end_byte : after.start_byte]
            if not SPACE(gap) and (gap or not may_touch):
                self.doubt(node)

    def on_command(self, node: Node) -> None:
        self.check_spacing(node)
        words = []
        for child in (*node.children, *self.stray.get(node.id, ())):
            if child.type in REDIRECTS or child.type == "variable_assignment":
                self.pending.append(child)
                if stray_arguments(child):
                    self.doubt(node)
            else:
                words.append(self.word(child))
        if words:
            self.script.commands.append(words)

    def on_declaration_command(self, node: Node) -> None:
        self.check_spacing(node)
        for child in node.children[1:]:
            if child.type == "variable_assignment":
                self.pending.append(child)
            elif not re.fullmatch(r"\w+|-[rxpv]+", self.text(child)):  # -n and -i make later assignments run code
                self.doubt(node)
                self.pending.append(child)
        self.script.commands.append([Word(self.text(node.children[0]))])

    on_unset_command = on_declaration_command

    def on_variable_assignment(self, node: Node) -> None:
        name, value = node.children[0], node.child_by_field_name("value")
        if name.type != "variable_name" or (value and value.start_byte != node.children[1].end_byte):
            self.doubt(node)
        values = value.named_children if value and value.type == "array" else [value] if value else []
        if value and value.type == "array" and any(self.text(item).startswith("[") for item in values):
            self.doubt(node)
        self.assign(name, values)

    def assign(self, name: Node, values: list[Node]) -> None:
        self.script.variables.add(variable := self.text(name))
        numeric = re.compile(r"-?\d+|\{\d+\.\.\d+\}|\$\(seq[ \d]+\)|\$\?").fullmatch
        is_number = values and all(v.type == "arithmetic_expansion" or numeric(self.text(v)) for v in values)
        (self.numbers if is_number else self.texts).add(variable)
        self.pending += values

    def on_for_statement(self, node: Node) -> None:
        if name := node.child_by_field_name("variable"):
            self.assign(name, node.children_by_field_name("value"))
        self.pending += node.children_by_field_name("body")

    def on_c_style_for_statement(self, node: Node) -> None:
        body = node.children[-1]
        header = self.source[node.children[0].end_byte : body.start_byte].decode(errors="replace").strip()
        self.numbers |= set(re.findall(r"^\(\( *(\w+) *= *\d+ *;", header))
        self.arithmetic(node, header)
        self.pending.append(body)

    def on_test_command(self, node: Node) -> None:
        text, is_keyword = self.text(node), node.children[0].type == "[["
        operators = ("[", "]", "=", "==", "!=", "!", *(("[[", "]]", "&&", "||", "=~", "<", ">", "(", ")") * is_keyword))
        parts = list(node.children)
        while parts:
            part = parts.pop()
            if part.type in ("unary_expression", "binary_expression", "parenthesized_expression"):
                parts += part.children
                operator = part.child_by_field_name("operator")
                if is_keyword and operator and self.text(operator) in ("-eq", "-ne", "-lt", "-le", "-gt", "-ge"):
                    self.arithmetic(part, self.text(part).replace(self.text(operator), "").replace('"', ""))
            elif part.is_named:
                self.pending.append(part)
            elif part.type not in operators:
                self.doubt(node)
        if re.search(r"\n|\s-v\s", text) or not re.fullmatch(r"\[\[?[ \t].*[ \t]\]\]?", text):
            self.doubt(node)
        self.script.commands.append([Word("test")])

    def arithmetic(self, node: Node, text: str) -> None:
        self.calculated |= set(re.findall(r"\b[A-Za-z_]\w*|(?<=\$)\d|(?<=\$\{)\d+", text))
        if not ARITHMETIC(text):
            self.doubt(node)
            self.pending += node.named_children

    def redirect(self, node: Node) -> None:
        if node.type == "heredoc_redirect":
            return self.heredoc(node)
        self.check_spacing(node)
        operator = next((child.type for child in node.children if not child.is_named), "")
        targets = [child for child in node.named_children if child.type != "file_descriptor"]
        if node.type == "herestring_redirect":
            self.pending += targets
        elif targets and not operator.endswith("-"):
            target = self.word(targets[0])
            duplicates = operator.endswith("&") and re.fullmatch(r"\d+-?|-", target.text)
            if not duplicates and targets[0].type != "process_substitution":
                (self.script.writes if ">" in operator else self.script.reads).append(target)
        return None

    def heredoc(self, node: Node) -> None:
        named = {child.type: child for child in node.children}
        start, end = named.get("heredoc_start"), named.get("heredoc_end")
        line = [child for child in node.children if child.type not in ("heredoc_body", "heredoc_end")]
        arguments = {word.id for word in node.children_by_field_name("argument")}
        self.pending += [
            c for c in line if c.is_named and c.id not in arguments and not c.type.endswith(("start", "tor"))
        ]
        written = start and re.fullmatch(r"""(['"]?)([\w.-]+)\1""", self.text(start))
        if not (start and written and end):
            return self.doubt(node)
        # Where bash would find the body and its end, whatever the grammar says.
        body_start = self.source.find(b"\n", start.end_byte)
        indent = b"\t*" if "<<-" in named else b""
        last = re.compile(rb"\n%s%s(?=\n|\Z)" % (indent, re.escape(written[2].encode()))).search(
            self.source, body_start
        )
        if not last or last.end() != end.end_byte or not BLANK(self.source, line[-1].end_byte, body_start + 1):
            return self.doubt(node)
        if line[-1].end_byte > body_start or self.source.endswith(b"\\", 0, body_start):
            self.doubt(node)
        if not written[1]:
            body = named.get("heredoc_body")
            if b"\\\n" in self.source[body_start : last.end()]:
                self.doubt(node)
            self.interpolated(node, body.children if body else [], body_start, last.start(), 0)
        return None

    def word(self, node: Node) -> Word:
        parts = self.parts(node, 0)
        return Word.of(parts) if parts is not None else UNKNOWN

    def parts(self, node: Node, depth: int) -> list[Part] | None:
        kind, text = node.type, self.text(node) if node.type not in ("command_substitution", "concatenation") else ""
        if kind in ("concatenation", "command_name") and depth < MAX_DEPTH:
            return self.joined(node, depth)
        if kind == "raw_string":
            return [("quoted", text[1:-1])]
        if kind == "string":
            return self.interpolated(node, node.children, node.start_byte + 1, node.end_byte - 1, depth)
        if kind == "ansi_c_string" and re.fullmatch(r"\$'(?:[^\\']|\\[^'])*'", text):
            return [("value", text)] if "\\" in text else [("quoted", text[2:-1])]
        if kind in ("command_substitution", "process_substitution"):
            return self.substitution(node)
        if kind == "arithmetic_expansion" and text.startswith("$(("):
            self.arithmetic(node, text[1:])
            return [("value", text)]
        if kind in EXPANSIONS and PARAMETER(text):
            return [("value" if text in ("$?", "$$", "$!", "$#") else "split", text)]
        if kind not in EXPANSIONS and (kind in WORDS or not node.is_named) and BARE(text):
            pieces = re.split(r"\\(.)", text)
            return [("quoted" if index % 2 else "bare", piece) for index, piece in enumerate(pieces)]
        self.doubt(node)
        self.pending += node.named_children
        return None

    def joined(self, node: Node, depth: int) -> list[Part] | None:
        children = node.children
        each = [self.parts(child, depth + 1) for child in children]
        for before, after in pairwise(children):
            # `$` before a quote or a name is an expansion that the grammar has missed.
            if before.end_byte != after.start_byte or (
                self.source[before.end_byte - 1] == ord("$") and before.type != "simple_expansion"
            ):
                self.doubt(node)
                return None
        return None if None in each else [part for parts in each for part in parts or ()]

    def substitution(self, node: Node) -> list[Part]:
        opening = self.source[node.start_byte : node.start_byte + 3]
        inner = self.source[node.start_byte + 1 : node.end_byte - 1] if opening.startswith(b"`") else b""
        # Inside backticks bash undoes one level of escapes first, and ends at the next one even in quotes.
        if opening == b"$((" or re.search(rb"[\\`#]", inner) or not opening.startswith((b"`", b"$(", b"<(", b">(")):
            self.doubt(node)
        self.queue(node)
        excerpt = self.source[node.start_byte : min(node.end_byte, node.start_byte + 80)].decode(errors="replace")
        return [("quoted", "/dev/fd/"), ("value", excerpt)] if node.type.startswith("process") else [("split", excerpt)]

    def interpolated(self, node: Node, children: list[Node], at: int, end: int, depth: int) -> list[Part] | None:
        """Text in double quotes, or a here-document."""
        parts: list[Part] = []
        for child in [*(child for child in children if child.type in EXPANSIONS), None]:
            literal = self.source[at : child.start_byte if child else end].decode(errors="replace")
            if not LITERAL(literal):
                self.doubt(node)
            parts.append(("quoted", re.sub(r'\\([$`"\\])|\\\n', r"\1", literal)))
            if child:
                inner = self.parts(child, depth + 1) or [("split", "…")]
                parts += [(kind if "@" in text or text == "…" else "value", text) for kind, text in inner]
                at = child.end_byte
        return parts


def stray_arguments(redirect: Node) -> list[Node]:
    """In `echo a >out b`, bash gives b to echo."""
    if redirect.type == "heredoc_redirect":
        inner = [word for child in redirect.children for word in stray_arguments(child)]
        return redirect.children_by_field_name("argument") + inner
    if redirect.type != "file_redirect":
        return []
    closes = any(child.type.endswith("&-") for child in redirect.children)
    return redirect.children_by_field_name("destination")[0 if closes else 1 :]


def sets_variables(command: list[Word]) -> bool:
    return any(word.text in ("read", "printf", "getopts", "mapfile", "readarray", "wait") for word in command[:3])
