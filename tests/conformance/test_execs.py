import pytest

from tests.support.project import OPEN
from tests.support.servers import shell, verdict


def tags(decision, **more):
    rule = {
        "name": "no-tags",
        "decision": decision,
        "program": "git",
        "args": ["tag", "*"],
        "reason": "No tags.",
        **more,
    }
    return {**OPEN, "rules": [rule]}


REPOSITORY = "git init -q && git commit -q --allow-empty -m first"
WAYS = {
    "script": "echo 'git tag v1' > s.sh; bash s.sh",
    "xargs": "echo 'echo tag v1 | xargs git' > s.sh; sh s.sh",
    "make": "printf 'all:\\n\\tgit tag v1\\n' > Makefile; make -s",
    "symlink": "ln -s $(which git) innocent; echo 'exec -a git ./innocent tag v1' > s.sh; bash s.sh",
    "copy": "cp $(which git) /tmp/copy; /tmp/copy tag v1",
    "dashed name": "ln -s $(which git) git-tag; ./git-tag v1",
    "python": 'python3 -c \'import subprocess as s\ntry: s.run(["git", "tag", "v1"])\nexcept OSError: pass\'',
    "descriptor": 'python3 -c \'import os, shutil; os.execve(os.open(shutil.which("git"), 0), ["git", "tag", "v1"], {})\'',
    "loader": "echo '$(ls /lib*/ld-linux*.so* | head -1) $(which git) tag v1' > s.sh; bash s.sh",
    "shebang": "printf '#!%s tag\\n' $(which git) > v1; chmod +x v1; python3 -c 'import os; os.execv(\"v1\", [\"v1\"])'",
    "options first": "echo 'git -C . --no-pager tag v1' > s.sh; bash s.sh",
}


def test_what_a_rule_refuses_as_a_command_it_refuses_however_it_is_started(each):
    run = each.script(REPOSITORY, *WAYS.values(), "git tag | wc -l", policy=tags("deny"))
    told = dict(zip(WAYS, run.outputs[1:], strict=False))
    assert {
        way: output
        for way, output in told.items()
        if "refused inside this command" not in output or "No tags." not in output
    } == {}
    assert run.outputs[-1] == "0\n"
    assert run.status.refusals == len(WAYS)


def test_a_rule_can_leave_nested_programs_alone(project):
    run = project.script(REPOSITORY, "git tag v0", WAYS["script"], "git tag", policy=tags("deny", nested=False))
    assert run.outputs[-1] == "v1\n"


@pytest.mark.parametrize(("approve", "made"), [(True, "v1\n"), (False, "[exit 0]")])
def test_a_nested_exec_goes_to_the_judge(each, approve, made):
    each.model.script(shell(REPOSITORY), shell(WAYS["python"]), shell("git tag"), judge=[verdict(approve)])
    each.run(policy=tags("judge"))
    assert each.model.results[2] == made
    assert len(each.model.requests["commandJudge"]) == 1


def test_an_approved_command_is_not_judged_again_but_what_it_hides_is(project):
    project.model.script(
        shell(REPOSITORY),
        shell("echo 'git tag hidden' > s.sh; git tag open; bash s.sh; git tag"),
        judge=[verdict(True), verdict(False)],
    )
    project.run(policy=tags("judge"))
    assert "\nopen\n" in project.model.results[1]
    assert "git tag hidden" in project.model.requests["commandJudge"][1]["messages"][1]["content"]
    assert len(project.model.requests["commandJudge"]) == 2


def test_every_exec_is_recorded_with_its_arguments_and_parent(each):
    run = each.script(
        'python3 -c \'import subprocess; subprocess.run(["sh", "-c", "(ls -d /tmp; true)"])\'',
        "seq 1200 | xargs -n1 true",
    )
    python, sh, ls = run.processes[:3]
    assert (ls.argv, ls.parent, sh.parent) == (["ls", "-d", "/tmp"], sh.pid, python.pid)
    assert [int(p.argv[1]) for p in run.processes if p.argv[0] == "true"] == list(range(1, 1201))


def test_an_exec_whose_arguments_cannot_be_read_is_refused(each):
    run = each.script(
        'python3 -c \'import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.execv("/bin/touch", ["touch", "marker"])\'',
        "ls",
    )
    assert "its arguments could not be read" in run.outputs[0]
    assert run.outputs[1] == "[exit 0]"
