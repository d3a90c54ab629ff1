"""Shell text."""

import pytest
from hypothesis import example
from hypothesis import strategies as st

from orchestrator.gate.programs import Analysis
from orchestrator.gate.rules import MAX_COMMAND_BYTES
from orchestrator.gate.scanner import MAX_PARTS
from tests.fuzz.common import default_policy, fuzz

HUNDRED_WORDS = "{a,b,c,d,e,f,g,h,i,j}" * 2 + " "
FRAGMENTS = [
    *"'\"`\\\n#;&|(){}$<>[]=*!~ \t\r\ud800é",
    *("$(", "${", "$((", "((", "))", "[[ ", " ]]", "<(", "<<E\n", "\nE\n", "<<<", ">&", "2>", "$'", "a=", "a=(", "f() "),
    *("if ", "then ", "fi", "for a in ", "for ((", "do ", "done", "case a in ", ";;", "esac", "while ", "a", "1", "../"),
    *("eval ", "sh -c ", "env ", "xargs -I ", "timeout ", "find -exec ", "sed ", "s/a/b/", "git -c ", "cd ", "python -m"),
    *("{a,b,c,d,e,f,g,h,i,j}", HUNDRED_WORDS, "ls ", "-", "--"),
]  # fmt: skip
SHELL = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=12).map("".join)


def assert_decided(text):
    verdicts, commands = default_policy().explain("shell", {"command": text})
    assert {verdict.decision for verdict in verdicts} <= {"allow", "judge", "ask", "deny"}
    assert verdicts
    # Wrappers repeat the words of the command that they run.
    assert sum(len(command.words) for command in commands) <= 20 * MAX_PARTS


@fuzz(SHELL, share=3)
def test_any_shell_text_is_decided(text):
    assert_decided(text)


@fuzz(SHELL, SHELL, SHELL, SHELL, st.sampled_from([39, 41, 2000, MAX_COMMAND_BYTES]), share=0.3)
@example("ls ", HUNDRED_WORDS, "", "", MAX_COMMAND_BYTES)
@example("", "(", "", "", MAX_COMMAND_BYTES)
@example("", f"eval 'ls {HUNDRED_WORDS * 90}';", "", "", MAX_COMMAND_BYTES)
def test_shell_text_of_any_size_and_depth_is_decided(start, opening, middle, closing, times):
    times = min(times, (MAX_COMMAND_BYTES - 1000) // max(len((opening + closing).encode(errors="replace")), 1))
    assert_decided(start + opening * times + middle + closing * times)


@pytest.mark.parametrize("text", [HUNDRED_WORDS * 200, f'"{"``" * 20_000}"', f"$(({'(1)+' * 20_000}1))"], ids=len)
def test_text_with_too_many_parts_is_unclear(text):
    assert Analysis().add_script(f"ls {text}").unclear == ["what more than 10,000 words do"]
