"""Applies a policy's rules. The strictest that matches wins, so their order never matters."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InvalidInput
from orchestrator.gate.programs import Analysis, Command, module_command
from orchestrator.gate.words import UNKNOWN, Word
from orchestrator.locations import TASK_HOME, WORKSPACE
from orchestrator.spec.catalog import ResolvedPolicy, bundled_policies
from orchestrator.spec.data import Decision, Json
from orchestrator.spec.globs import sequence_matches, word_glob
from orchestrator.spec.policy import PolicySpec, Rule, strictness

MAX_COMMAND_BYTES = 256 * 1024
MAX_FOLDERS = 16
STANDARD_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin", "/dev/zero", "/dev/urandom")


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reason: str
    subject: str = ""
    rule: str | None = None
    policy: str = ""

    @property
    def explanation(self) -> str:
        source = f"rule {self.rule} of the policy {self.policy}" if self.rule else f"policy {self.policy}"
        subject = f"`{self.subject[:200]}`: " if self.subject else ""
        return f"{subject}{self.reason} ({source})" if self.reason else f"{subject}{source}"


def strictest(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (strictness(verdict.decision), verdict.rule is not None))


class Folders:
    """Every folder that shell text may be in at some point; None if that cannot be told."""

    def __init__(self, cwd: str, analysis: Analysis | None = None) -> None:
        self.possible: set[str] | None = {cwd}
        for command in analysis.commands if analysis else ():
            if command.name in ("cd", "pushd"):
                target = command.args[-1] if command.args else Word(TASK_HOME)
                climbs = analysis is not None and analysis.loops and ".." in target.text
                found = None if climbs or target.text.startswith(("-", "+")) else self.resolve(target)
                self.possible = found and self.possible and self.possible | found
                if len(self.possible or ()) > MAX_FOLDERS:
                    self.possible = None

    def resolve(self, word: Word) -> set[str] | None:
        path = word.text
        if not word.exact and word.prefix == "/" and path.startswith("~") and not set(path) & set("$`{"):
            path = TASK_HOME + path[1:]
        elif not (word.exact or word.is_file_glob) or (self.possible is None and not path.startswith("/")):
            return None
        return {"/" + posixpath.normpath(posixpath.join(cwd, path)).lstrip("/") for cwd in self.possible or ("/",)}

    def hold(self, command: Command, folders: list[str]) -> bool:
        inside, options_ended = tuple(folder.rstrip("/") + "/" for folder in folders), False
        for word in command.args if command.paths is None else command.paths:
            if word.exact and word.text.startswith("-") and not options_ended:
                options_ended = word.text == "--"
                if "=" not in word.text and "/" not in word.text and ".." not in word.text:
                    continue
                word = Word(word.text.partition("=")[2]) if word.text.startswith("--") else UNKNOWN
            paths = self.resolve(word)
            if not paths or not all(f"{path}/".startswith(inside) or path in STANDARD_STREAMS for path in paths):
                return False
        return True

    def spellings(self, program: str) -> list[str]:
        """A program in the workspace is `./path` to an allow rule, from whichever folder it is called."""
        if "/" not in program:
            return [program]
        paths = self.resolve(Word(program)) or {"\0"}
        return ["." + path.removeprefix(WORKSPACE) if path.startswith(WORKSPACE + "/") else path for path in paths]


class Rules:
    def __init__(self, name: str, spec: PolicySpec) -> None:
        self.name, self.spec = name, spec
        self.for_tools = [rule for rule in spec.rules if rule.tool]
        for_programs = [(word_glob(*rule.program_globs), rule) for rule in spec.rules if not rule.tool]
        self.allowing = [(is_program, rule) for is_program, rule in for_programs if rule.decision == "allow"]
        self.restricting = [
            (is_program, set(map(posixpath.basename, rule.program_globs)), rule)
            for is_program, rule in for_programs
            if rule.decision != "allow"
        ]
        self.restricts = spec.default != "allow" or any(rule.decision != "allow" for rule in spec.rules)

    @classmethod
    def checked(cls, policy: ResolvedPolicy) -> "Rules":
        bundled = set(map(id, bundled_policies()))  # The tests have checked their examples.
        for entry in (entry for entry in policy.chain if id(entry) not in bundled):
            for rule in entry.manifest.spec.rules:
                if problem := next(failed_examples(rule), None):
                    raise InvalidInput(f"{entry.source}: the rule {rule.name} {problem}")
        return cls(policy.name, policy.spec)

    @property
    def watched(self) -> list[str]:
        """The programs whose nested execs need a decision."""
        globs = sorted(glob for _, names, rule in self.restricting if rule.nested for glob in names)
        as_module = any(word_glob(*globs)(name) for name in ("pip", "pytest", "venv", "twine", "uv", "poetry"))
        return [*globs, *["python*"] * as_module]

    def verdict(self, rule: Rule, subject: str) -> Verdict:
        return Verdict(rule.decision, rule.reason, subject, rule.name, self.name)

    def unmatched(self, subject: str) -> Verdict:
        reason = "no rule restricts it" if self.spec.default == "allow" else "no rule allows it"
        return Verdict(self.spec.default, reason, subject, None, self.name)

    def unclear(self, what: str) -> Verdict:
        decision = max(self.spec.unclear, self.spec.default, key=strictness) if self.restricts else "allow"
        return Verdict(decision, f"the gate cannot tell {what}", "", None, self.name)

    def tool_verdicts(self, tool: str, arguments: Json, subject: str) -> list[Verdict]:
        return [self.verdict(rule, subject) for rule in self.for_tools if matches_call(rule, tool, arguments)]

    def call_verdicts(self, tool: str, arguments: Json) -> list[Verdict]:
        subject = f"{tool} {arguments.get('path', '')}".strip()
        return self.tool_verdicts(tool, arguments, subject) or [self.unmatched(subject)]

    def shell_verdicts(self, text: str, analysis: Analysis, cwd: str) -> list[Verdict]:
        """One or more for each thing that the text would do."""
        folders, whole = Folders(cwd, analysis), self.tool_verdicts("shell", {"command": text}, "")
        verdicts = [*whole, *map(self.unclear, analysis.unclear[:20])]
        for command in analysis.commands:
            found = [*self.restrictions(command), *self.permissions(command, folders)]
            verdicts += found or ([self.unmatched(str(command))] if command.needs_allow and not whole else [])
        for tool, sign, targets in (("read_file", "<", analysis.reads), ("write_file", ">", analysis.writes)):
            for target in targets:
                subject = f"{sign} {target.text}"
                if (paths := folders.resolve(target)) is None:
                    verdicts += self.unknown_path_verdicts(tool, subject)
                for path in sorted((paths or set()).difference(STANDARD_STREAMS)):
                    found = self.tool_verdicts(tool, {"path": path}, subject)
                    verdicts += found or ([] if whole else [self.unmatched(subject)])
        return verdicts or [Verdict("allow", "it runs nothing", "", None, self.name)]

    def unknown_path_verdicts(self, tool: str, subject: str) -> list[Verdict]:
        if any(rule.arguments and word_glob(rule.tool or "")(tool) for rule in self.for_tools):
            return [*self.tool_verdicts(tool, {}, subject), self.unclear(f"which file `{subject}` is")]
        return self.tool_verdicts(tool, {}, subject) or [self.unmatched(subject)]

    def restrictions(self, command: Command, nested: bool = False) -> Iterator[Verdict]:
        for view in filter(None, (command, module_command(command))):
            for is_program, names, rule in self.restricting:
                is_named = view.name in names or is_program(view.name) or is_program(view.program)
                if not is_named or (nested and not rule.nested):
                    continue
                if fits(rule, view, surely=True):
                    yield self.verdict(rule, str(command))
                elif fits(rule, view, surely=False):
                    unsure = self.unclear(f"whether `{command!s:.200}` meets the rule {rule.name}")
                    yield min(self.verdict(rule, str(command)), unsure, key=lambda v: strictness(v.decision))

    def permissions(self, command: Command, folders: Folders) -> Iterator[Verdict]:
        spellings = folders.spellings(command.program)
        for is_program, rule in self.allowing:
            if not all(map(is_program, spellings)):
                continue
            if fits(rule, command, surely=True) and (not rule.within or folders.hold(command, rule.within)):
                yield self.verdict(rule, str(command))


def fits(rule: Rule, command: Command, surely: bool) -> bool:
    """Whether the arguments meet the rule: for all their possible values, or for some."""
    meets, misses = (Word.matches, Word.may_match) if surely else (Word.may_match, Word.matches)
    given = command.words[1:]
    # To an allow rule `*.o` is a list of such files. Only a file named in order to deceive would make it an option.
    plain = [Word(w.text) if rule.decision == "allow" and w.is_file_glob and "." in w.suffix else w for w in given]
    if any(misses(word, glob) for glob in rule.without for word in plain):
        return False
    if not all(any(meets(word, glob) for word in given) for glob in rule.contains):
        return False
    if rule.args is None:
        return True
    inexact = next((index for index, word in enumerate(command.args) if not word.exact), None)
    if surely or inexact is None:
        return sequence_matches(rule.args, command.args, lambda glob, word: word.matches(glob))
    # From the first inexact word on, there could be any number of arguments.
    fixed = rule.args[: rule.args.index("**")] if "**" in rule.args else rule.args
    return all(word.may_match(glob) for glob, word in zip(fixed, command.args[: inexact + 1], strict=False))


def matches_call(rule: Rule, tool: str, arguments: Json) -> bool:
    """Of a list, an allow rule must match every item, and any other rule just one."""
    quantifier = all if rule.decision == "allow" else any

    def value_matches(name: str, glob: str) -> bool:
        value: Any = arguments.get(name)
        if name == "path" and "/" not in tool and not glob.startswith(("/", "*", "{")):
            glob = f"{WORKSPACE}/{glob}"
        texts = [v if isinstance(v, str) else json.dumps(v) for v in (value if isinstance(value, list) else [value])]
        # `/repo/../etc` is not under /repo.
        spellings = [
            form for text in texts for form in {text, posixpath.normpath(text) if ".." in text.split("/") else text}
        ]
        return name in arguments and quantifier(word_glob(glob)(form) for form in spellings)

    return bool(word_glob(rule.tool or "")(tool)) and all(value_matches(*item) for item in rule.arguments.items())


def failed_examples(rule: Rule) -> Iterator[str]:
    for examples, expected in ((rule.examples.match, True), (rule.examples.miss, False)):
        for example in examples:
            if rule.tool and not word_glob(rule.tool)("shell"):
                tool, _, arguments = example.partition(" ")
                try:
                    matched = matches_call(rule, tool, dict(json.loads(arguments or "{}")))
                except (ValueError, TypeError):
                    yield f'has the example {example!r}; write a tool\'s like read_file {{"path": "/workspace/a"}}'
                    continue
            else:
                verdicts = Rules("", PolicySpec(rules=[rule])).shell_verdicts(
                    example, Analysis().add_script(example), WORKSPACE
                )
                matched = any(verdict.rule for verdict in verdicts)
            if matched != expected:
                yield f"{'does not match' if expected else 'matches'} {example!r}, against its own examples"


class Policies:
    """A Run's policy and the operator's ceiling. Each decides on its own, and the stricter wins."""

    def __init__(self, policies: Sequence[ResolvedPolicy]) -> None:
        self.all = [Rules.checked(policy) for policy in policies]

    @property
    def watched(self) -> list[str]:
        return sorted({glob for rules in self.all for glob in rules.watched})

    def explain(
        self, tool: str, arguments: Json, cwd: str = WORKSPACE, is_check: bool = False
    ) -> tuple[list[Verdict], list[Command]]:
        """A verdict for each part of a call, and the commands in it."""
        if tool != "shell":
            return [verdict for rules in self.all for verdict in rules.call_verdicts(tool, arguments)], []
        text, name = arguments["command"], self.all[0].name
        if "\0" in text or len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
            limit = f"a command holds no NUL and at most {MAX_COMMAND_BYTES >> 10} KiB; use write_file for long text"
            return [Verdict("deny", limit, rule="size", policy=name)], []
        analysis = Analysis().add_script(text)
        verdicts = [verdict for rules in self.all for verdict in rules.shell_verdicts(text, analysis, cwd)]
        if is_check:  # The Run's author wrote it, so only what a rule forbids outright is refused.
            forbidden = [verdict for verdict in verdicts if verdict.decision == "deny" and verdict.rule]
            verdicts = forbidden or [Verdict("allow", "it is one of the Run's checks", policy=name)]
        return verdicts, analysis.commands

    def decide_command(self, text: str) -> Verdict:
        return strictest(self.explain("shell", {"command": text})[0])

    def explain_exec(self, commands: list[Command]) -> list[Verdict]:
        """Only explicit rules meet a nested exec: the default would put every compiler pass before the judge."""
        return [v for rules in self.all for command in commands for v in rules.restrictions(command, nested=True)]
