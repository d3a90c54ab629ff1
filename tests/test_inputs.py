import gzip
import io
import subprocess
import tarfile
import zipfile

import pytest

from tests.support.project import OPEN
from tests.support.served import tar as packed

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


@pytest.mark.parametrize(
    "source", [{"from": ".env", "to": "settings"}, {"from": ".aws"}, {"from": ".aws/credentials"}, {"from": "link"}]
)
def test_a_secret_stays_out_under_any_name(project, source):
    project.write(".aws/credentials", "canary")
    project.write(".env", "canary").with_name("link").symlink_to(".env")
    run = project.script("cat *", policy="default", inputs=[source])
    assert (run.status.exit_code, run.outputs) == (2, [])
    assert "the policy withholds the input" in run.status.message


def test_a_submodules_history_is_examined_too(project):
    git(project.write("lib/.env", "canary").parent, "git init -q; git add .env; git commit -qm a")
    git(
        project.write("top/a", "").parent,
        "git init -q; git -c protocol.file.allow=always submodule -q add ../lib; git add a; git commit -qm a",
    )
    run = project.script("git -C lib show HEAD:.env", "git log --format=%s", policy="default", inputs=[{"from": "top"}])
    assert ("canary" in run.record, run.outputs[1]) == (False, "a\n")


def test_commits_on_another_branch_are_kept(project):
    git(project.write("repo/a", "x\n").parent, "git init -qb main; git add a; git commit -qm a")
    assert not (project.script("git branch idle", inputs=[{"from": "repo"}]).folder / "commits").exists()
    run = project.script(
        "git checkout -qb fix; echo fix >> a; git commit -qam fix; git checkout -q main", inputs=[{"from": "repo"}]
    )
    assert (run.text("changes.patch"), run.events("ResultsSaved")[0].changes) == ("", {})
    assert git("repo", f"git fetch -q {run.folder}/commits/new.bundle fix; git show FETCH_HEAD:a") == "x\nfix"


def test_the_patch_does_not_create_a_file_that_was_withheld(project):
    project.write("in/.env", "OLD=1")
    run = project.script("echo NEW=1 > .env; echo x > a", policy="default", inputs=[{"from": "in"}])
    git("in", f"git apply {run.folder}/changes.patch")
    assert run.text("withheld/.env") == "NEW=1\n"


def test_a_server_that_hands_out_only_branches_gives_no_later_commit_away(project, monkeypatch):
    commit = git(
        project.write("repo/a", "first").parent, "git init -q; git add a; git commit -qm a; git rev-parse HEAD"
    )
    git("repo", "echo answer > a; git commit -qam later")
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'protocol.version=0'")
    run = project.script(
        "git cat-file --batch-all-objects --batch | grep -ac answer; cat a",
        inputs=[{"git": {"url": "repo", "commit": commit}}],
    )
    assert run.outputs == ["0\nfirst"]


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


def test_a_file_made_in_a_withheld_folder_stays_out_of_the_patch(project):
    project.write("src/.ssh/config", "the user's\n")
    run = project.script(
        "mkdir .ssh; echo new > .ssh/config",
        inputs=[{"from": "src"}],
        policy={"default": "allow", "files": {"withhold": [".ssh"]}},
    )
    assert (run.text("changes.patch"), run.text("withheld/.ssh/config")) == ("", "new\n")


def test_the_archive_of_a_hidden_check_stays_out_of_the_inputs(project):
    project.write("src/answers.tgz", packed(answer=b"42"))
    check = {"command": "test -f answer", "hidden": True, "inputs": [{"archive": "src/answers.tgz"}]}
    run = project.script("ls | wc -l", inputs=[{"from": "src"}], checks=[check])
    assert (run.end, run.outputs[0]) == ("Succeeded", "0\n")


@pytest.mark.parametrize("length", [1024, 1100])
def test_a_tar_file_that_is_cut_between_its_members_is_refused(project, length):
    project.write("cut.tar", gzip.decompress(packed(a=b"a", b=b"b"))[:length])
    run = project.script("true", inputs=[{"archive": "cut.tar"}])
    assert (run.end, "not a readable tar" in run.status.message) == ("Error InvalidInput", True)
