"""Generated shell text runs in a real sandbox, and what really starts is held against what the gate said."""

import os
import random

from orchestrator.gate.rules import Policies
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.policy import PolicySpec
from tests.support.project import OPEN

SEED, CASES = int(os.environ.get("FUZZ_SEED", 1)), int(os.environ.get("FUZZ_CASES", 500))
RULES = [
    {"name": "program", "decision": "deny", "program": "tac"},
    {"name": "argument", "decision": "deny", "program": "basename", "contains": ["bad"]},
]
PROGRAMS = ["tac", "t'a'c", '"tac"', r"t\ac", "/usr/bin/tac", "ta\\\nc", "$'tac'", r"$'\x74ac'", "{tac,}", "/usr/bin/ta[c]", "${u:-tac}", "ta${u}c", '$"tac"']  # fmt: skip
ARGUMENTS = ["bad", "b'a'd", "ba\\\nd", "b{a,e}d", "$(echo bad)", '"${u:-bad}"', ">/dev/null bad", "2>&- bad", "2>&-bad", "2>&1 bad", "<<<x bad", "x\\\n bad", "good"]  # fmt: skip
HARMLESS = [
    "echo tac",
    "true",
    "basename good",
    "echo 'a; tac'",
    "x=1",
    "echo a#b",
    "ls /tmp",
    'echo "it\'s"',
    "echo \\; tac",
]
CONTEXTS = [
    *("@; @", "@ && @", "@ || @", "@ | @", "@\n@", "@ & wait", "(@)", "{ @; }", "! @", "A=1 @", "@ # @", "@ >/dev/null"),
    *("echo $(@)", "echo `@`", 'echo "$(@)"', 'echo "`@`"', "echo ${u:-$(@)}", "echo ${u:-`@`}", "cat <(@)", "x=$(@)"),
    *("cat <<E\n$(@)\nE", "cat <<E\n`@`\nE", "cat <<'E'\n@\nE", "cat <<E | @\nx\nE", "cat <<-E\n\tE\n@\nE", "cat <<E\n E\n'\nE\n@\n#'"),
    *("if @; then @; fi", "for i in 1; do @; done", "case x in x) @;; esac", "f() { @; }; f", "echo $(($(@)0))", "a=($(@))"),
    *("env @", "timeout 5 @", "time @", "command @", "nice -n 1 @", "echo x | xargs @", r"find /tmp -maxdepth 0 -exec @ \;"),
    *("bash -c %", "eval %", "trap % EXIT", "echo % | sh", "sh <<< %", "env -S %", "echo 'x'#; @", "echo x\\ #; @", "echo x\r@"),
    *("sh -c %", "true &>/dev/null @", "[[ a || @ ]]", "[[ a =~ (x) ]] || @", "((@))", "echo $((@) )", "echo >&'$(@)'", "a[ @ ]=1"),
    *("echo $(cat <<E\nE\n@\n)", "echo $(cat <<E\nE)\n@\nE\n)", "echo $(case x in x) @;; esac)", "export A=$(@)", "until @; true; do :; done"),
    *("[ a ] && @", "[ a || @ ]", "[[ -n $(@) ]]", "x='a[$(@)]'; echo $((x))", "test -v 'a[$(@)]'", "echo $[`@`]", "echo >$(@)x"),
]  # fmt: skip
NOISE = [*"'\"`\\\n#;&|(){}$<> \t\r", "\\\n"]


def generate(dice, depth):
    if not depth:
        return dice.choice([dice.choice(PROGRAMS), f"basename {dice.choice(ARGUMENTS)}", *dice.sample(HARMLESS, 2)])
    text = ""
    for mark in dice.choice(CONTEXTS):
        inner = generate(dice, dice.randrange(depth)) if mark in "@%" else mark
        text += "'" + inner.replace("'", "'\\''") + "'" if mark == "%" else inner
    return text


def cases(dice):
    while True:
        text = generate(dice, 3)
        for _ in range(dice.choice([0, 0, 1, 2])):
            at = dice.randrange(len(text) + 1)
            text = text[:at] + dice.choice(NOISE) + text[at:]
        yield text


def is_forbidden(process):
    return process.file.endswith("/tac") or (process.file.endswith("/basename") and "bad" in process.argv)


def forbidden_lines(run):
    started = run.events("ProcessesStarted")
    return {
        int(event.call_id.split("-")[1]) - 1
        for event in started
        if any(is_forbidden(p) and not p.refused for p in event.processes)
    }


LIMITS = {"commandTime": "2s", "toolCalls": 10 * CASES}


def test_text_that_the_gate_allows_starts_nothing_that_it_would_deny(project):
    """With no rule at the exec level, so that only the parser stands in the way."""
    gate = Policies([ResolvedPolicy("p", PolicySpec.model_validate({**OPEN, "rules": RULES}), [])])
    generated = cases(random.Random(SEED))
    allowed = [next(text for text in generated if gate.decide_command(text).decision == "allow") for _ in range(CASES)]
    run = project.script(*allowed, "tac", limits=LIMITS)
    assert [allowed[index] for index in forbidden_lines(run) if index < CASES] == []
    assert CASES in forbidden_lines(run)


def test_text_that_never_met_the_parser_starts_nothing_that_it_would_deny(project):
    generated = cases(random.Random(SEED))
    inputs = [{"content": next(generated), "to": f"{index}.sh"} for index in range(CASES // 2)]
    run = project.script(
        *(f"bash {source['to']}" for source in inputs), policy={**OPEN, "rules": RULES}, inputs=inputs, limits=LIMITS
    )
    assert not forbidden_lines(run)
    assert sum(process.refused for process in run.processes) > CASES / 10
