import asyncio
import base64
import json
import os
import sqlite3
import tarfile
import zipfile
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.controller import orphans, owners
from orchestrator.controller.controller import LocalController
from orchestrator.controller.plan import Planner
from orchestrator.desk.local import LocalDesk
from orchestrator.errors import InvalidInput, Stop
from orchestrator.record import audit
from orchestrator.record import database as databases
from orchestrator.record.bundle import verify_bundle
from orchestrator.record.events import digest
from orchestrator.record.redact import Secrets
from orchestrator.record.status import Status, StoredRun
from orchestrator.record.store import Store
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.run import Run
from tests.support.project import OPEN, manifest
from tests.support.servers import call, finish, shell, status

KEY = "sk-canary/0123456789+abcdef"


def test_a_further_migration_keeps_the_record_and_one_that_fails_changes_nothing(project, monkeypatch):
    before = project.script("true").record
    monkeypatch.setattr(databases, "MIGRATIONS", [*databases.MIGRATIONS, "ALTER TABLE runs ADD extra TEXT; NONSENSE"])
    with pytest.raises(InvalidInput, match="NONSENSE"):
        Store(project.store.folder)
    databases.MIGRATIONS[-1] = "ALTER TABLE runs ADD extra TEXT"
    for _ in range(2):
        Store(project.store.folder).close()
    assert (project.store.database.rows("SELECT extra FROM runs"), project.outcome().record) == ([(None,)], before)
    assert os.stat(project.store.database.location).st_mode & 0o077 == 0


def test_a_record_from_a_newer_version_or_a_broken_one_is_left_alone(project):
    with sqlite3.connect(project.store.database.location) as database:
        database.execute("INSERT INTO migrations VALUES (9999)")
    database.close()
    assert "newer version" in project.cli("list", code=2).err
    project.store.close()
    project.write(project.store.database.location, "not a database" * 100)
    assert "file is not a database" in project.cli("list", code=2).err


def test_nothing_runs_that_could_not_be_recorded(project, monkeypatch):
    append = Store.append

    failures = [Stop("RecordUnavailable", "the disk is full")]

    def failing(store, run_id, epoch, entries, *rest):
        if failures and any("marker" in entry.line and "CallDecided" in entry.line for entry in entries):
            raise failures.pop()
        append(store, run_id, epoch, entries, *rest)

    monkeypatch.setattr(Store, "append", failing)
    project.model.script(shell("touch kept"), shell("touch marker"))
    run = project.run()
    assert (run.end, run.events("ResultsSaved")[0].changes) == ("Error RecordUnavailable", {"kept": "added"})


def test_known_secrets_reach_neither_record_nor_model_even_across_a_cut(project, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    project.model_spec["apiKey"] = {"env": "KEY"}
    project.write("leak", KEY)
    project.model.script(
        shell("cat leak; base64 leak; ls $(cat leak)"),
        *(
            shell(
                f"head -c {n} /dev/zero | tr '\\0' x; cat leak; head -c 20000 /dev/zero; cat leak; head -c {n + 1190} /dev/zero"
            )
            for n in (1185, 1195)
        ),
        shell("head -c 12275 /dev/zero | tr '\\0' x > long; cat leak >> long"),
        call("read_file", path="long"),
        finish(f"It is {KEY}"),
        review=[status(401, f"bad key {KEY}")],
    )
    run = project.run(task=f"Use {KEY}", policy=OPEN, inputs=[{"from": "leak"}], outputs=["leak"])
    everything = run.record + json.dumps(project.model.requests) + run.text("report.md")
    assert not [
        part for part in (KEY[:9], KEY[-9:], base64.b64encode(KEY.encode())[:12].decode()) if part in everything
    ]
    assert run.outputs[0].startswith("[redacted][redacted]")


def test_a_dummy_key_is_not_redacted(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    assert project.script("echo ollama").outputs == ["ollama\n"]


@pytest.fixture
def bundle(project, monkeypatch):
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    monkeypatch.setenv("ORCHESTRATOR_SIGNING_KEY", str(project.write("operator.pem", pem)))
    project.script("echo one > a", "echo two", outputs=["a"])
    project.write("public.pem", project.cli("key").out)
    project.cli("export", "job", "-o", "run.zip")
    monkeypatch.delenv("ORCHESTRATOR_SIGNING_KEY")
    with zipfile.ZipFile("run.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_bundle_verifies_offline_against_the_operators_key_only(project, bundle, monkeypatch):
    assert "Verified" in project.cli("verify", "job", "--key", "public.pem").out
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(project.folder / "elsewhere"))
    assert project.json("verify", "run.zip", "--key", "public.pem")[0]["events"] == bundle["events.jsonl"].count(b"\n")
    with zipfile.ZipFile("thinned.zip", "w") as thinned:
        for name in bundle.keys() - {"results/outputs/a"}:
            thinned.writestr(name, bundle[name])
    assert "results/outputs/a was dropped" in project.cli("verify", "thinned.zip", "--key", "public.pem", code=1).out
    assert "signed with the key" in project.cli("verify", "run.zip", code=1).out
    assert bundle["results/outputs/a"] == b"one\n"
    lines = bundle["events.jsonl"].decode().splitlines()
    assert [json.loads(line)["previous"] for line in lines] == [None, *map(digest, lines[:-1])]


PIECES = st.lists(st.sampled_from(['canary-é"/', "\\\n😀-secret", *'é"\\\n\ud83d\ude00a']), max_size=6).map("".join)


@given(PIECES, PIECES, PIECES)
def test_a_line_passes_for_clean_only_if_scrubbing_would_change_nothing(secret, key, value):
    (secrets := Secrets()).add(secret)
    for data in ({key: [value]}, {key: value + secret}):
        assert not secrets.is_clean(json.dumps(data)) or secrets.scrub(data) == data


def test_verify_names_the_first_event_that_was_changed_dropped_or_moved(project, bundle):
    lines = bundle["events.jsonl"].splitlines(keepends=True)
    seal = json.loads(bundle["seal.json"])
    forgeries = {
        "event 4 was changed": {"events.jsonl": [*lines[:3], lines[3].replace(b"one", b"1"), *lines[4:]]},
        "event 3 was dropped": {"events.jsonl": lines[:2] + lines[3:]},
        f"event {len(lines)} was dropped": {"events.jsonl": lines[:-1]},
        "event 2 was moved to place 3": {"events.jsonl": [lines[0], lines[2], lines[1], *lines[3:]]},
        "an event was inserted before event 2": {"events.jsonl": [lines[0], b"{}\n", *lines[1:]]},
        f"an event was added after event {len(lines)}": {"events.jsonl": [*lines, lines[0]]},
        "results/outputs/a was changed": {"results/outputs/a": [b"other"]},
        "results/extra was added": {"results/extra": [b""]},
        "the signature does not hold": {
            "events.jsonl": lines[:-1],
            "seal.json": [json.dumps({**seal, "digests": seal["digests"][:-1]}).encode()],
        },
    }
    for problem, changes in forgeries.items():
        with zipfile.ZipFile("forged.zip", "w") as forged:
            for name, content in (bundle | {name: b"".join(parts) for name, parts in changes.items()}).items():
                forged.writestr(name, content)
        with pytest.raises(audit.Tampered, match=problem):
            verify_bundle(project.folder / "forged.zip", audit.read_public_key(project.folder / "public.pem"))


def test_an_edit_of_the_database_shows(project):
    project.script("echo one")
    with sqlite3.connect(project.store.database.location) as database:
        database.execute("UPDATE events SET line = replace(line, 'one', 'two') WHERE seq = 4")
    database.close()
    assert project.cli("verify", "job", code=1).out == "Not verified: event 4 was changed\n"


def test_events_follow_across_runs_from_a_cursor(project):
    project.script("true")
    past = project.json("events")
    follower = project.start("events", "--follow", "--after", past[-2]["cursor"])
    try:
        later = project.script("true", name="later")
        received = [json.loads(follower.stdout.readline()) for _ in range(len(later.entries) + 1)]
    finally:
        follower.kill()
        follower.communicate()
    assert received[0] == past[-1]
    assert [(event["schema"], event["run"], event["seq"]) for event in received[1:]] == [
        (1, later.status.id, entry.seq) for entry in later.entries
    ]


def test_policy_replay_shows_what_a_new_policy_would_change(project, web):
    project.script(
        "ls",
        "echo 'date' > s; sh s",
        f"curl -s {web.url}",
        policy={**OPEN, "network": {"allow": [f"127.0.0.1:{web.port}"]}},
        tools={"programs": ["curl"]},
    )
    project.save(
        "new.yaml", manifest("Policy", "new", **OPEN, rules=[{"name": "r", "decision": "ask", "program": "{date,ls}"}])
    )
    changes = [(c["kind"], c["subject"], c["before"], c["after"]) for c in project.json("policy", "replay", "new.yaml")]
    assert changes == [
        ("call", "ls", "allow", "ask"),
        ("exec", "ls", "allow", "ask"),
        ("exec", "date", "allow", "ask"),
        ("connection", f"127.0.0.1:{web.port}", "allow", "deny"),
    ]
    assert project.cli("policy", "replay", "job.yaml").out == "0 of 8 decisions would change.\n"


def test_a_run_that_waited_long_for_its_turn_can_still_be_resumed(project, monkeypatch):
    async def leave_one_waiting():
        catalog = Catalog.of_files([project.manifests(script=["true"])])
        async with LocalController(project.store, project.backend, 0) as controller:
            controller.submit(Planner(catalog).plan(catalog.own(Run)[0]), project.folder)
            await asyncio.sleep(0.05)

    asyncio.run(leave_one_waiting())
    monkeypatch.setattr(orphans, "datetime", SimpleNamespace(now=lambda zone: datetime.now(zone) + timedelta(hours=2)))
    owners.sweep(project.store)
    assert project.outcome().end == "Pending Interrupted"


def test_results_in_the_database_are_kept_by_digest_whatever_their_names(project):
    def in_store(controller, _):
        controller.keeps_results_in_store = True

    deep = "/".join(["d" * 200] * 15)
    lines = ["echo first > a; sleep 1", f"head -c 2M /dev/zero > a; touch empty; mkdir -p {deep}; echo deep > {deep}/b"]
    run = project.script(*lines, outputs=["**"], limits={"checkpoint": "200ms"}, during=in_store)
    with tarfile.open(fileobj=LocalDesk(project.store, "test").results(run.status.id)) as results:
        sizes = [results.getmember(f"outputs/{name}").size for name in ("a", "empty", f"{deep}/b")]
    kept = {digest for (digest,) in project.store.database.rows("SELECT digest FROM results")}
    assert (run.status.results, sizes) == (None, [2**21, 0, 5])
    assert kept < set(run.events("ResultsSaved")[-1].digests.values())


def test_a_waiting_run_cannot_pass_for_another_by_its_name(project):
    real = project.script("true").status.id
    decoy = StoredRun(name=real, tenant="red", status=Status.new("f" * 16))
    desk = LocalDesk(project.store, "test", lambda: [decoy])
    assert [desk.find(name).status.id for name in (real, "f" * 16, "red/" + "f" * 16)] == [real, "f" * 16, "f" * 16]
