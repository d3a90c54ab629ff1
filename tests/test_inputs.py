import io
import subprocess
import tarfile
import zipfile

import pytest

from tests.support.project import OPEN

FILES = "find . -name .git -prune -o ! -type d -print | sort"


def git(folder, script):
    identity = 'git() { command git -c user.name=a -c user.email=a@a "$@"; }; '
    return subprocess.run(
        ["sh", "-ec", identity + script], cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def tar(*members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize("policy", ["default", "strict", "read-only", "vet-package"])
def test_every_bundled_policy_withholds_secrets(project, policy):
    for name in (".env", "a/.env.local", "tls.key", "a/b.pem", "id_ed25519", ".ssh/config", ".env.example", "main.py"):
        project.write(f"in/{name}", "x")
    run = project.script(FILES, policy=policy, inputs=[{"from": "in"}])
    assert run.outputs == ["./.env.example\n./main.py\n"]
    assert "withheld by the policy: .env, .ssh, a/.env.local" in run.notes


def test_a_secret_file_stays_out_under_a_new_name_too(project):
    project.write(".env", "canary")
    project.write("in/ok", "").with_name("link").symlink_to(project.folder / ".env")
    run = project.script("cat link; ls", policy="default", inputs=[{"from": "in"}])
    assert "canary" not in run.record


def test_a_history_that_holds_a_withheld_file_stays_out_and_its_settings_never_run(project):
    for name in ("clean", "leaky"):
        git(project.write(f"{name}/a", "x").parent, "git init -q; git add a; git commit -qm a; echo canary > .env")
    git("leaky", "git add .env; git commit -qm b; git rm -q .env; git commit -q --amend --allow-empty -m c")
    git(
        "clean",
        f"git remote add origin https://me:canary@localhost/r; git config core.fsmonitor 'touch {project.folder}/marker'",
    )
    inputs = [{"from": name, "to": name} for name in ("clean", "leaky")]
    run = project.script("ls -d */.git; grep url clean/.git/config", policy="default", inputs=inputs)
    assert run.outputs == ["clean/.git\n\turl = https://localhost/r\n"]
    assert "left out leaky/.git, because its history holds the withheld file leaky/.env" in run.notes
    assert not (project.folder / "marker").exists()


def test_a_repository_at_a_pinned_commit(project):
    commit = git(
        project.write("repo/a", "first\n").parent, "git init -q; git add a; git commit -qm a; git rev-parse HEAD"
    )
    git("repo", "echo second > a; git commit -qam b")
    source = {"url": str(project.folder / "repo"), "commit": commit}
    run = project.script(
        "cd r; cat a; git rev-parse HEAD; git status --short; git remote", inputs=[{"git": source, "to": "r"}]
    )
    assert run.outputs == [f"first\n{commit}\n"]
    assert "has no commit" in project.script("true", inputs=[{"git": {**source, "commit": "a" * 40}}]).status.message


def test_archives_and_files_land_where_they_are_told(project):
    project.write("a.tgz", tar(("./p/a", b"1"), ("p/link", "a"), ("p/.env", b"x")))
    with zipfile.ZipFile(project.folder / "b.zip", "w") as archive:
        archive.writestr("dir\\é f.txt", "2")
    project.write("one file", "3")
    inputs = [
        {"archive": "a.tgz"},
        {"archive": "b.zip", "to": "z"},
        {"from": "one file"},
        {"from": "one file", "to": "d/"},
        {"from": "one file", "to": "/workspace/e"},
    ]
    run = project.script(FILES, "cat p/link z/dir/* e", policy="default", inputs=inputs)
    assert run.outputs == ["./d/one file\n./e\n./one file\n./p/a\n./p/link\n./z/dir/é f.txt\n", "123"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tar(("../up", b"x")), "points outside it"),
        (tar(("/tmp/absolute", b"x")), "points outside it"),
        (tar(("link", "/tmp"), ("link/through", b"x")), "which is not a folder"),
        (tar(("big", bytes(3 * 2**20))), "larger than sandbox.disk (2Mi)"),
        (tar(("a", bytes(range(256)) * 999))[:300], "not a readable tar or zip file"),
        (b"plain text", "not a readable tar or zip file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_invalid_input(project, content, message):
    project.write("in.tgz", content)
    run = project.script("true", inputs=[{"archive": "in.tgz"}], sandbox={"disk": "2Mi"})
    assert (run.status.exit_code, run.events("SandboxStarted")) == (2, [])
    assert message in run.status.message


def test_earlier_results_and_the_record_are_no_input(project, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(project.folder / "state"))
    project.write("results/mine.csv", "")
    project.script("true")
    assert project.script(FILES, policy=OPEN, inputs=[{"from": "."}]).outputs == ["./job.yaml\n./results/mine.csv\n"]
