import json

import pytest

from orchestrator.errors import InvalidInput
from tests.support.project import OPEN
from tests.support.servers import call, shell

PUBLIC = """\
---
name: notes
description: >
  Takes notes.
license: MIT
allowed-tools: Bash(node:*) Read WebFetch
metadata:
  version: 1.10
---
# Notes

Read references/style.md first.
"""


@pytest.fixture
def notes(project):
    project.write("skills/notes/references/style.md", "Be brief.")
    project.write("skills/notes/scripts/hello.sh", "#!/bin/sh\necho hello").chmod(0o755)
    project.write("skills/notes/assets/logo.bin", b"\xff\x00")
    project.write("skills/notes/.env", "canary")
    return project.write("skills/notes/SKILL.md", PUBLIC)


def test_a_skill_is_pinned_mounted_read_only_and_read_on_demand(each, notes):
    each.model.script(
        call("read_file", path="/skills/notes/references/style.md"),
        shell("/skills/notes/scripts/hello.sh; ls -A /skills /skills/notes"),
        shell("chmod u+w /skills/notes/SKILL.md; echo x > /skills/notes/SKILL.md"),
    )
    run = each.run(skills=["notes@1.10"], policy=OPEN)
    system = each.model.requests["agent"][0]["messages"][0]["content"]
    assert system.endswith("# Notes\n\nRead references/style.md first.")
    assert "Be brief." not in system
    assert each.model.results[:2] == [
        "Be brief.",
        "hello\n/skills:\nnotes\n\n/skills/notes:\nSKILL.md\nassets\nreferences\nscripts\n",
    ]
    assert each.model.results[2].count("Read-only file system") == 2
    assert run.events("RunPinned")[0].skills == {"notes@1.10": each.json("skill", "check", "skills/notes")[0]["digest"]}


def test_a_skill_grants_nothing(project, notes):
    project.model.script(shell("node -e 1"))
    run = project.run(skills=["notes"], policy="read-only")
    assert project.model.results[0].startswith("Refused")
    assert "may want WebFetch, node, which the Run lacks" in run.notes


def test_what_a_skill_needs_is_checked_before_starting(project, notes):
    notes.write_text(PUBLIC.replace("  version:", "  requires-tools: shell\n  requires-programs: curl sed\n  version:"))
    with pytest.raises(InvalidInput, match=r"notes@1\.10 needs the tool shell, which the Run lacks"):
        project.run(skills=["notes"], tools={"builtin": ["read_file"]})
    run = project.run(skills=["notes"])
    assert (run.status.exit_code, run.events("SandboxStarted"), project.model.seen) == (2, [], [])
    assert "needs the program curl" in run.status.message


@pytest.mark.parametrize(("reference", "message"), [("notes@2", "here: notes@1.10"), ("note", "did you mean 'notes'")])
def test_another_version_never_stands_in(project, notes, reference, message):
    with pytest.raises(InvalidInput, match=message):
        project.run(skills=[reference])


def test_packing_and_line_endings_keep_the_digest(project, notes):
    digest = project.json("skill", "check", "skills/notes")[0]["digest"]
    notes.write_bytes(PUBLIC.replace("\n", "\r\n").encode("utf-8-sig"))
    packed = project.write("packed.yaml", project.cli("skill", "pack", "skills/notes").out)
    assert "canary" not in packed.read_text()
    notes.unlink()
    project.cli("run", project.manifests(skills=["notes@1.10"]), packed)
    assert project.outcome().events("RunPinned")[0].skills == {"notes@1.10": digest}


def test_a_link_cannot_pull_a_host_file_into_a_skill(project, notes):
    notes.with_name("link").symlink_to(project.write("private", "canary"))
    assert "must lead to one of the skill's own files" in project.cli("skill", "pack", "skills/notes", code=2).err


def test_list_and_check(project, notes):
    project.write("skills/broken/SKILL.md", "no front matter")
    listed = project.cli("skill", "list", "--json")
    names = [json.loads(line)["name"] for line in listed.out.splitlines()]
    assert names == ["notes", "compare-offers", "fix-bug", "security-review"]
    assert "must start with YAML front matter" in listed.err
    assert [project.json("skill", "check", f"{name}@1.0.0")[0]["warnings"] for name in names[1:]] == [[]] * 3
    notes.write_text(PUBLIC + "See scripts/absent.py")
    assert "files that it lacks: scripts/absent.py" in project.cli("skill", "check", "skills/notes").err
