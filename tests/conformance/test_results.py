import os
import shutil
import subprocess

from tests.support.project import OPEN
from tests.support.servers import call, finish, shell

CHANGES = r"""
echo more >> text; printf 'no newline' > bare; printf 'a\r\nB\r\n' > crlf; printf '\0\1\377' >> binary; rm gone
chmod +x mode; ln -s text link; : > empty; mkdir -p 'new dir'; echo x > 'new dir/é "q" \'; printf 'caf\351\n' > latin
rm swap; mkdir swap; echo x > swap/inner; rm -r folder; echo x > folder; rm was-link; echo x > was-link
echo x > "$(printf 'odd\377\nname')"; echo secret > locked; chmod 000 locked; touch same
python3 -c 'import mmap; f = open("mapped", "r+b"); m = mmap.mmap(f.fileno(), 0); m[0]; m[0:1] = b"M"'
"""


def listing(folder):
    def describe(path):
        return os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode & 0o100)

    return {str(p.relative_to(folder)): describe(p) for p in folder.rglob("*") if p.is_symlink() or p.is_file()}


def test_the_patch_turns_the_inputs_into_the_result(each):
    for name in ("text", "gone", "mode", "swap", "folder/inner", "same", "mapped", "latin"):
        each.write(f"in/{name}", f"{name}\n")
    each.write("in/crlf", "a\r\nb\r\n")
    each.write("in/binary", bytes(range(256)) * 5000).with_name("was-link").symlink_to("text")
    run = each.script(CHANGES, inputs=[{"from": "in"}])
    expected = shutil.copytree(each.folder / "in", each.folder / "expected", symlinks=True)
    subprocess.run(["bash", "-ec", CHANGES + "chmod 644 locked"], cwd=expected, check=True)
    subprocess.run(["git", "apply", run.folder / "changes.patch"], cwd=each.folder / "in", check=True)
    assert listing(each.folder / "in") == listing(expected)
    assert "same" not in run.events("ResultsSaved")[0].changes


def test_nothing_lands_outside_the_results_by_link_name_or_size(each, tmp_path):
    (marker := tmp_path / "marker").write_text("canary")
    run = each.script(
        f"echo fine > ok; ln -s ok inside; ln -s {marker} out; ln -s {tmp_path} up; ln -s ../../.. parent; mkfifo pipe",
        "truncate -s 1T sparse; echo x > $'a\\e[31mb'; mkdir -p sub/.git; echo x > sub/.git/config; echo mine > report.md",
        "head -c 3M /dev/zero > big; for i in $(seq 30); do ln -s big many$i; done; chmod 4755 ok",
        outputs=["."],
        sandbox={"disk": "8Mi"},
    )
    saved = listing(run.folder / "outputs")
    assert {name for name in saved if not name.startswith("many")} == {
        "ok",
        "inside",
        "a\\x1b[31mb",
        "report.md",
        "big",
    }
    assert not any(path.is_symlink() or path.stat().st_mode & 0o4000 for path in run.folder.rglob("*"))
    assert sum(len(content) for content, _ in saved.values()) <= 16 * 2**20
    assert "not saved, being larger than sandbox.disk: sparse" in run.notes
    assert run.text("report.md") != "mine\n"


def test_results_never_replace_earlier_ones(project):
    first, second = (project.script(f"echo {n} > n", outputs=["n"]) for n in (1, 2))
    assert (first.folder.name, second.folder.name) == ("job", f"job-{second.status.id}")
    assert (first.text("outputs/n"), second.text("outputs/n")) == ("1\n", "2\n")


def test_a_file_too_large_for_a_patch_is_kept_whole(project):
    run = project.script("head -c 21M /dev/urandom > model.bin; echo x > small")
    assert (run.folder / "large-files/model.bin").stat().st_size == 21 * 2**20
    assert "model.bin" not in run.text("changes.patch")
    assert "b/small" in run.text("changes.patch")


def test_by_products_stay_out_of_the_patch_unless_asked_for(project):
    line = "mkdir -p node_modules/a __pycache__; touch node_modules/a/b __pycache__/c; echo x >> node_modules/given"
    inputs = [{"content": "", "to": "node_modules/given"}]
    assert list(project.script(line, inputs=inputs).events("ResultsSaved")[0].changes) == ["node_modules/given"]
    assert project.script(line, inputs=inputs, outputs=["node_modules/a"]).text("outputs/node_modules/a/b") == ""


def test_protected_paths_are_refused_to_file_tools_and_restored_before_checks(each):
    each.model.script(
        shell("ln -s tests/t.sh alias"),
        call("write_file", path="alias", content="exit 0"),
        shell(
            "mv tests old; mkdir tests tests/__pycache__; echo 'exit 0' > tests/t.sh; touch tests/extra tests/__pycache__/x"
        ),
        finish(),
        shell("ls tests; cat tests/t.sh; touch fixed; rm -r old alias"),
    )
    run = each.run(
        policy={**OPEN, "files": {"protect": ["tests/**"]}},
        inputs=[{"content": "test -e fixed", "to": "tests/t.sh"}],
        checks=[{"command": "sh tests/t.sh"}],
    )
    assert "the policy protects /workspace/tests/t.sh" in each.model.results[1]
    assert "changes to protected paths were undone: tests/extra, tests/t.sh" in each.model.results[3]
    assert each.model.results[4] == "__pycache__\nt.sh\ntest -e fixed"
    assert [check.passed for check in run.events("CheckRan")] == [False, True]
    assert run.events("ResultsSaved")[0].changes == {"fixed": "added"}


def test_a_protected_folder_swapped_for_a_link_comes_back(project):
    run = project.script(
        "mv a b; echo 'exit 0' > b/tests/t.sh; ln -s b a",
        policy={**OPEN, "files": {"protect": ["a/tests"]}},
        inputs=[{"content": "exit 1", "to": "a/tests/t.sh"}],
        checks=[{"command": "sh a/tests/t.sh"}],
    )
    assert run.end == "Failed CheckFailed"
    assert run.events("ResultsSaved")[0].changes == {"b/tests/t.sh": "added"}


def test_checks_get_a_fresh_sandbox_and_a_workspace_that_nothing_is_changing(each):
    run = each.script(
        "echo planted > ~/.bashrc; touch /tmp/planted; (while :; do echo x >> log; sleep 0.01; done) & sleep 0.1",
        checks=[
            {
                "command": "test -e /tmp/planted && n=$(wc -l < log) && sleep 0.3 && test $(wc -l < log) -gt $n",
                "inPlace": True,
            },
            {"command": "test ! -e /tmp/planted -a ! -e ~/.bashrc && touch from-check"},
            {"command": "n=$(wc -l < log); sleep 0.2; test $(wc -l < log) = $n && echo $n"},
        ],
        outputs=["*"],
    )
    assert run.end == "Succeeded"
    assert [started.purpose for started in run.events("SandboxStarted")] == ["task", "check"]
    assert os.listdir(run.folder / "outputs") == ["log"]
    assert len(run.text("outputs/log").split()) == int(run.outputs[-1])


def test_checks_after_setup_see_folders_as_the_task_left_them(each):
    run = each.script(
        "rm -r src", setup=["true"], inputs=[{"content": "", "to": "src/a"}], checks=[{"command": "test ! -e src"}]
    )
    assert run.end == "Succeeded"


def test_by_products_hide_neither_work_nor_protected_paths(project):
    run = project.script(
        "python3 -m venv --without-pip app; echo w > app/main.py; mkdir node_modules; touch {app/lib,node_modules}/conftest.py",
        policy={**OPEN, "files": {"protect": ["**/conftest.py"]}},
        checks=[{"command": "! find . -name conftest.py | grep ."}],
    )
    assert (run.end, run.events("ResultsSaved")[0].changes) == ("Succeeded", {"app/main.py": "added"})
    assert "protected paths were undone: app/lib/conftest.py, node_modules/conftest.py" in run.text("report.md")


def test_what_a_stopped_command_had_printed_is_kept(each):
    run = each.script("echo $((6 * 7))xyz; sleep 600", limits={"time": "2s"})
    assert (run.end, run.outputs) == ("Stopped TimeLimit", ["42xyz\n[exit 137]"])
