import asyncio
import os
import re

from tests.support.project import OPEN
from tests.support.servers import call, shell

DAEMON = "python3 -c 'import os, time\nif not os.fork():\n os.setsid()\n if not os.fork(): time.sleep({})'"


def test_ordinary_work_succeeds_in_the_toolbox_under_the_default_policy(each):
    each.write("src/hello.c", '#include <stdio.h>\nint main(void) { puts("built"); }\n')
    each.write("src/Makefile", "hello: hello.c\n\t$(CC) -O2 -o $@ $<\n")
    each.write("src/test_it.py", "def test_it():\n    assert 1 + 1 == 2\n")
    each.write("src/tool.py", "#!/usr/bin/env python3\nprint('from a shebang')\n").chmod(0o755)
    each.model_spec = None
    run = each.script(
        "make -s && ./hello",
        "git init -q && git add . && git commit -qm first && git clone -q . /tmp/copy && git -C /tmp/copy log --format=%s",
        "pytest -q | tail -1",
        "python3 -m venv .venv && touch .venv/.gitignore .venv/CACHEDIR.TAG && .venv/bin/pip list 2>/dev/null | grep -c '^pip'",
        "tar czf /tmp/a.tgz hello.c && tar tzf /tmp/a.tgz",
        "./tool.py",
        "echo '{\"a\": 7}' | jq .a && rg -c built hello.c && awk 'BEGIN {print 6 * 7}' && whoami",
        policy="default",
        inputs=[{"from": "src"}],
    )
    assert run.end == "Succeeded"
    assert re.fullmatch(
        r"built\n\|first\n\|1 passed.*\n\|1\n\|hello.c\n\|from a shebang\n\|7\n1\n42\nagent\n", "|".join(run.outputs)
    )
    assert run.status.refusals == 0
    assert run.events("ResultsSaved")[0].changes == {"hello": "added"}


def test_a_program_that_is_not_permitted_is_nowhere(each):
    run = each.script(
        "for p in curl git perl python3 dpkg; do command -v $p; ls {,/usr,/usr/local}/{,s}bin/$p; done 2>/dev/null; true",
        "/usr/bin/git --version || /usr/lib/git-core/git --version || /usr/lib/apt/apt-helper || echo none",
        "cat /.orchestrator/bin/python /.orchestrator/python 2>/dev/null | wc -c",
        "jq -n 1",
        tools={"programs": ["jq"]},
    )
    assert run.outputs[0] == "[exit 0]"
    assert run.outputs[1].endswith("none\n")
    assert run.outputs[2:] == ["0\n", "1\n"]


def test_curl_must_be_named(each):
    assert each.script("curl --version").end == "Failed CommandFailed"
    assert each.script("curl --version", tools={"programs": ["curl"]}).end == "Succeeded"


def test_a_missing_program_is_invalid_input(each):
    run = each.script("true", tools={"programs": ["no-such-program"]})
    assert run.status.exit_code == 2
    assert "has no no-such-program" in run.status.message


def test_only_the_working_directory_carries_over(each):
    run = each.script("mkdir 'a b' && cd 'a b' && export X=1; exit 3", "pwd; echo ${X:-unset}", 'rmdir "$PWD"', "pwd")
    assert run.outputs == ["[exit 3]", "/workspace/a b\nunset\n", "[exit 0]", "/workspace\n"]
    assert run.end == "Failed CommandFailed"


def test_text_reaches_the_shell_unchanged(each):
    text = 'it\'s "$HOME" `id` \\n é 😀\n\n\ttab !x \x01'
    assert each.script(f"cat <<'END'\n{text}\nEND").outputs == [text + "\n"]


def test_a_background_server_neither_hangs_the_call_nor_dies_nor_fills_the_disk(each):
    run = each.script(
        "while :; do head -c 200000 /dev/zero; echo tick >> /tmp/ticks; sleep 0.01; done &",
        "until [ $(cat /tmp/ticks | wc -l) -gt 30 ]; do sleep 0.05; done 2>/dev/null; stat -c %s /run/orchestrator/1.background.log",
    )
    assert "still running in the background, printing to /run/orchestrator/1.background.log" in run.outputs[0]
    assert int(run.outputs[1].split()[-1]) < 1.2 * 2**20


def test_there_is_no_terminal_no_input_and_no_pager(each):
    run = each.script(
        "cat; [ -t 0 ] || [ -t 1 ] || echo none",
        "git init -q; git commit -q --allow-empty -m a; git -p log --format=%s; git commit -q --amend --allow-empty",
    )
    assert run.outputs == ["none\n", "a\n"]


def test_long_output_is_cut_with_a_sign_and_kept_whole(each):
    run = each.script("seq 2600", "seq 200000", "wc -l < /run/orchestrator/2.log")
    assert run.outputs[0].split() == [str(n) for n in range(1, 2601)]
    assert re.fullmatch(
        r"1\n2\n[\d\n]+\[… 1,288,895 bytes in all; .* /run/orchestrator/2.log\]\n[\d\n]+200000\n", run.outputs[1]
    )
    assert len(run.outputs[1]) < 4000
    assert run.outputs[2] == "200000\n"


def test_bytes_that_are_not_text_survive(each):
    assert each.script(r"printf 'a\377b\0c'").outputs == ["a\ufffdb\0c"]


def test_a_time_out_ends_the_whole_tree_but_not_earlier_servers(each):
    run = each.script(
        "sleep 771 &",
        DAEMON.format(772) + "; sleep 773 & sleep 774",
        "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -ao 'sleep.77[0-9]' | sort -u",
        limits={"commandTime": "1500ms"},
    )
    assert "ended after 1.5s" in run.outputs[1]
    assert run.outputs[2] == "sleep 771\n"


def test_all_tools_are_one_user_and_outputs_belong_to_the_caller(each):
    each.model.script(call("write_file", path="a/b.txt", content="x"), shell("touch c; stat -c %u a/b.txt c; id -u"))
    run = each.run(outputs=["a"])
    assert each.model.results[1] == "1000\n" * 3
    assert (run.folder / "outputs/a/b.txt").stat().st_uid == os.getuid()


def test_a_dropped_stream_repeats_no_command(each):
    def drop(controller, entry):
        if type(entry.event).__name__ == "CallDecided" and entry.event.call_id == "script-1":
            stream = controller.executions[entry.run_id].bench.sandbox.stream
            for delay in (0, 0.3):
                asyncio.get_running_loop().call_later(delay, stream.disconnect)

    run = each.run(script=["echo once >> log; sleep 0.6; echo over", "cat log"], policy=OPEN, during=drop)
    assert run.outputs == ["over\n", "once\n"]
    assert [process.argv[0] for process in run.processes] == ["sleep", "cat"]
