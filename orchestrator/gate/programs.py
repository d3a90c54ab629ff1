"""What the gate knows of particular programs: which run other commands, and which take options before a subcommand."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.gate import shell
from orchestrator.gate.words import UNKNOWN, Word

MAX_NESTING = 8
SYSTEM_FOLDERS = re.compile(r"(/usr(/local)?)?/s?bin").fullmatch
SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
# Each wrapper's options without a value, its options with one, and how many operands come before the command.
WRAPPERS = {
    "env": ("-i|-|-0|--ignore-environment", "-u|--unset", 0),
    "timeout": ("--foreground|--preserve-status|-v", "-s|-k|--signal|--kill-after", 1),
    "nice": (r"-\d+", "-n|--adjustment", 0),
    "nohup": ("", "", 0),
    "setsid": ("-f|-w", "", 0),
    "stdbuf": ("", "-[ioe]", 0),
    "time": ("-p|-v", "-f", 0),
    "command": ("-p", "", 0),
    "builtin": ("", "", 0),
    "exec": ("", "", 0),
    "busybox": ("", "", 0),
    "xargs": ("-[0rtx]+|--null|--no-run-if-empty|--verbose", "-[InLPsdE]|--max-args|--max-procs|--delimiter", 0),
    "sudo": ("-[EHnk]+", "-[ug]", 0),
}
# These change what later words mean, or run text that the gate never sees as a command.
OPAQUE = re.compile(
    r"alias|hash|enable|let|coproc|fc|bind|complete|compgen|mapfile|readarray|declare|typeset|export|local|readonly"
    r"|unset|if|then|else|elif|fi|do|done|while|until|for|select|case|esac|function|[{}!]|\[\[|.*=.*"
).fullmatch
STEERING_VARIABLE = re.compile(
    r"PATH|CDPATH|IFS|ENV|HOME|PS4|SHELL(OPTS)?|(BASH|LD_|XDG_|RIPGREP_).*|GCONV_PATH|GLOBIGNORE|POSIXLY_CORRECT|RANDOM"
    r"|SRANDOM|OPTIND|HISTCMD|TAR_OPTIONS|GIT_(?!AUTHOR_|COMMITTER_).*|.*(PAGER|EDITOR|ASKPASS)|VISUAL|MAKEFLAGS"
).fullmatch
HARMLESS_GIT_SETTING = re.compile(r"(?i)(user\.(name|email)|(color|advice)\.\w+|init\.defaultBranch|core\.quotePath)=")
# sed scripts that only print, delete, substitute or add text: no `e` to run a command, no `w` or `r` for a file.
SED_ADDRESS = r"(?:\d++(?:~\d++)?|\$|\+\d++|/(?:\\.|[^\\/\n])*+/I?)"
PLAIN_SED = re.compile(
    rf"""(?:[\s;}}]*+(?:{SED_ADDRESS}(?:,{SED_ADDRESS})?)?\ *+!?\ *+
    (?:[{{pdqnNPDgGhHx=]|[aic](?:\\\n|[^\n])*+|[sy]([^\\\n\w\s\[\]])(?:(?:\\.|(?!\1)[^\\\n])*+\1){{2}}[gpiImM\d]*+))*[\s;}}]*""",
    re.VERBOSE | re.DOTALL,
).fullmatch


@dataclass(frozen=True)
class Command:
    program: str
    args: list[Word]
    """As rules see them: for git, without the options that come before the subcommand."""
    words: list[Word]
    needs_allow: bool = True
    """A wrapper needs no rule of its own, since the command that it runs does."""
    paths: list[Word] | None = None
    """The arguments that may name files, where that is not all of them."""

    @property
    def name(self) -> str:
        return posixpath.basename(self.program)

    def __str__(self) -> str:
        return " ".join(word.text if re.fullmatch(r"\S+", word.text) else repr(word.text) for word in self.words)


@dataclass
class Analysis:
    """Everything that shell text would do, as far as can be told."""

    commands: list[Command] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)
    unclear: list[str] = field(default_factory=list)
    loops: bool = False
    size: int = 0

    def add_script(self, text: str, depth: int = 0, is_bash: bool = True) -> "Analysis":
        script = shell.parse(text, is_bash, self.size)
        self.size = script.size
        self.reads += script.reads
        self.writes += script.writes
        self.unclear += script.unclear
        self.loops |= script.loops
        self.add_variables(script.numbers | script.texts)
        for words in script.commands:
            self.add_command(words, depth)
        return self

    def add_variables(self, names: set[str]) -> None:
        self.unclear += [f"what runs once {name} is set" for name in sorted(filter(STEERING_VARIABLE, names))]

    def add_command(self, words: list[Word], depth: int) -> None:
        if not words[0].exact or depth > MAX_NESTING:
            self.unclear.append(f"which program {words[0].text!r} is")
            return
        command = identify(words)
        name, args = command.name, words[1:]
        if OPAQUE(words[0].text) and (args or depth or name not in shell.DECLARATIONS):
            self.unclear.append(f"what {name} does here")
        runs_another = False
        if name in WRAPPERS:
            runs_another = self.add_wrapped(name, args, depth + 1)
        elif name in (*SHELLS, "eval", "trap"):
            runs_another = self.add_text(name, args, depth + 1)
        elif name == "find":
            command = Command(command.program, list(self.add_find_actions(args, depth + 1)), words)
        else:
            self.unclear += hazards(command)
        is_wrapper = runs_another and "/" not in command.program and name != "sudo"
        self.commands.append(Command(command.program, command.args, words, not is_wrapper, command.paths))

    def add_wrapped(self, name: str, args: list[Word], depth: int) -> bool:
        flags, valued, operands = WRAPPERS[name]
        at, placeholder = 0, None
        while at < len(args) and args[at].may_match("-*"):
            option, at = args[at], at + 1
            if option.text == "--":
                break
            if name == "command" and option.text in ("-v", "-V"):
                return False
            given = option.exact and valued and re.fullmatch(f"({valued})=?(.*)", option.text)
            if given and (given[2] or (at < len(args) and args[at].exact)):
                placeholder = (given[2] or args[at].text) if given[1] == "-I" else placeholder
                at += not given[2]
            elif not (option.exact and re.fullmatch(flags, option.text)):
                self.unclear.append(f"what {name} does with {option.text!r}")
                return False
        if not all(word.exact for word in args[at : at + operands]):
            self.unclear.append(f"where the arguments of {name} end")
        at += operands
        while name in ("env", "sudo") and at < len(args) and "=" in (args[at].prefix or args[at].text * args[at].exact):
            self.add_variables({args[at].text.partition("=")[0]})
            at += 1
        if inner := args[at:]:
            if name == "xargs":
                inner = [UNKNOWN if placeholder in w.text else w for w in inner] if placeholder else [*inner, UNKNOWN]
            self.add_command(inner, depth)
        return bool(inner)

    def add_text(self, name: str, args: list[Word], depth: int) -> bool:
        """Shell text that is given as an argument."""
        if name in SHELLS:
            at = 0
            while at < len(args) and re.fullmatch(r"-[euxvl]*o?|pipefail|errexit", args[at].text):
                at += 1
            if at == len(args) or not re.fullmatch(r"-[euxvl]*c[euxvl]*", args[at].text):
                if not (
                    args[at:]
                    and args[at].exact
                    and re.fullmatch(r"-n|--version|(?!/dev/|/proc/)[^-+].*", args[at].text)
                ):
                    self.unclear.append(f"what {name} would read as its commands")
                return False
            args = args[at + 1 : at + 2]
        elif name == "trap":
            args = args[:1]
        if not all(word.exact and not word.text.startswith(("-", "+")) for word in args):
            self.unclear.append(f"which text {name} runs")
            return False
        self.add_script(
            " ".join(word.text for word in args), depth, is_bash=name == "bash" or (name not in SHELLS and depth == 1)
        )
        return True

    def add_find_actions(self, args: list[Word], depth: int) -> Iterator[Word]:
        """Yields the arguments that are find's own."""
        rest = iter(args)
        for word in rest:
            if word.exact and word.text in ("-exec", "-execdir", "-ok", "-okdir"):
                inner: list[Word] = []
                for part in rest:
                    if part.text == ";" or (part.text == "+" and inner[-1:] == [UNKNOWN]):
                        break
                    if not part.exact:
                        self.unclear.append("where the command of find ends")
                    inner.append(UNKNOWN if "{}" in part.text else part)
                self.add_command(inner or [UNKNOWN], depth)
            else:
                if not word.exact and word.may_match("-{exec,execdir,ok,okdir}"):
                    self.unclear.append(f"what find does with {word.text!r}")
                yield word


def identify(words: list[Word]) -> Command:
    folder, name = posixpath.split(posixpath.normpath(words[0].text))
    in_venv = re.fullmatch(r"(.*/)?\.?v?env/bin", folder) and re.fullmatch(r"(python|pip)[\d.]*|pytest", name)
    program = name if SYSTEM_FOLDERS(folder) or in_venv else words[0].text
    args = words[1:]
    if name == "git":
        at = 0
        while at < len(args) and args[at].exact and args[at].text.startswith("-") and args[at].text != "--version":
            at += 2 if args[at].text in ("-c", "-C", "--git-dir", "--work-tree", "--namespace", "--config-env") else 1
        return Command(program, args[at:], words)
    while name.startswith("python") and args and args[0].exact and re.fullmatch("-[uBOqsbE]+", args[0].text):
        args = args[1:]
    return Command(program, args, words, paths=sed_parts(args)[1] if name == "sed" else None)


def module_command(command: Command) -> Command | None:
    """`python -m pip` is pip, to a rule that restricts pip."""
    if re.fullmatch(r"python[\d.]*", command.name):
        for index, word in enumerate(command.args):
            if word.text.startswith("-m") and (
                rest := [Word(word.text[2:])] * (word.text != "-m") + command.args[index + 1 :]
            ):
                return Command(rest[0].text.partition(".")[0], rest[1:], rest, needs_allow=False)
            if not word.text.startswith("-"):
                break
    return None


def sed_parts(args: list[Word]) -> tuple[list[Word], list[Word]]:
    """Its scripts, and its other arguments."""
    scripts, others, rest = [], [], iter(args)
    for word in rest:
        if re.fullmatch(r"-[nrEsuz]*e|--expression", word.text):
            scripts.append(next(rest, UNKNOWN))
        elif (
            word.may_match("-*")
            and not word.is_file_glob
            and not re.fullmatch(r"-[nrEsuz]*(i[\w.]*)?|--(in-place|quiet)", word.text)
        ):
            scripts.append(UNKNOWN)
        else:
            others.append(word)
    if not scripts and (first := next((word for word in others if not word.text.startswith("-")), None)):
        others.remove(first)
        scripts.append(first)
    return scripts, others


def hazards(command: Command) -> Iterator[str]:
    """Ways in which a harmless-looking program runs commands of its own."""
    name, args = command.name, command.words[1:]
    if name == "sed" and not all(script.exact and PLAIN_SED(script.text) for script in sed_parts(args)[0]):
        yield "what the script of sed does"
    elif name == "git":
        options = args[: len(args) - len(command.args)]
        for before, word in zip([UNKNOWN, *options], options, strict=False):
            plain = word.exact and (before.text == "-C" or word.text in ("-c", "-C", "-P", "--no-pager"))
            if not (word.exact and HARMLESS_GIT_SETTING.match(word.text) if before.text == "-c" else plain):
                yield f"what git does with {word.text!r}"
    elif name in ("read", "getopts", "wait", "test", "[") or (name == "printf" and args and args[0].may_match("-v*")):
        # They take the names of variables, and a subscript in a name is evaluated.
        names = args[:2] if name == "printf" else args
        if name in ("test", "["):
            names = args if any(word.text == "-v" for word in args) else []
        if any(
            "[" in w.text or STEERING_VARIABLE(w.text.removeprefix("-v")) or not (w.exact or name == "wait")
            for w in names
        ):
            yield f"which variable {name} uses"
    elif name == "set" and any(
        not word.exact or re.fullmatch(r"-\w*[kH]\w*|keyword|posix|hist.*", word.text) for word in args
    ):
        yield "what set changes"
