import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.locations import home
from orchestrator.sandbox.docker.engine import LABEL, Engine
from orchestrator.sandbox.docker.volumes import Volumes
from tests.faults.sandboxes import daemon
from tests.support.images import bundled_image
from tests.support.project import OPEN

TABLES = ("runs", "events", "labels", "rework", "results")
ANY = ("-l", "!other")  # A selector leaves the volumes alone, which other tests share.


def rows(project):
    return [project.store.database.value(f"SELECT count(*) FROM {table}") for table in TABLES]


def test_only_finished_runs_of_that_age_and_label_go_and_the_users_results_stay(project):
    for name in ("old", "kept"):
        project.cli("run", project.manifests(name=name, script=["true"]), "--label", f"kind={name}")
    project.cli("rework", "old", "--cost", 1)
    going = project.start("run", project.manifests(name="going", script=["sleep 600"]), "--label", "kind=old")
    project.wait_for('"argv":["sleep"', "going")
    old, chosen = project.outcome("old"), ("-l", "kind=old")
    assert project.json("prune", "--older-than", "1d", *chosen)[0]["runs"] == []
    assert project.json("prune", "--older-than", "0s", "--dry-run", *chosen)[0]["runs"] == [old.status.id]
    assert project.cli("prune", "--older-than", "0s", *chosen).out == "Deleted 1 Run and 0 volumes\n"
    assert [run.name for run in project.store.runs()] == ["going", "kept"]
    project.cli("verify", "kept")
    assert (old.folder / "report.md").exists()
    going.terminate()
    assert going.wait(60) == 130
    project.cli("prune", "--older-than", "0s", *ANY)
    assert rows(project) == [0] * len(TABLES)


def test_a_servers_results_go_too_but_not_a_folder_that_a_later_run_has(project, served):
    def run(kind):
        served.cli("run", project.manifests(script=["true"], policy=OPEN), "--label", f"kind={kind}")

    run("old")
    shutil.rmtree(home() / "results/job")
    run("new")
    project.cli("prune", "--older-than", "0s", "-l", "kind=old")
    assert served.get("/v1/runs/job/results/report.md").status_code == 200
    project.cli("prune", "--older-than", "0s", *ANY)
    assert list((home() / "results").iterdir()) == []
    run("next")


@pytest.mark.parametrize("age", ["30", "", "a month", "-1d", "9" * 18 + "d"])
def test_an_age_needs_its_unit(project, age):
    assert "such as 30d" in project.cli("prune", f"--older-than={age}", code=2).err


def test_it_does_not_prune_this_machine_in_place_of_a_server(project, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_SERVER", "http://127.0.0.1:1")
    assert "this machine's record" in project.cli("prune", "--older-than", "1d", code=2).err


def test_a_volume_is_stale_once_its_image_or_its_supervisor_is_gone(on_docker):
    image, volumes = daemon().inspect_image(bundled_image())["Id"], Volumes(Engine(daemon()))
    (earlier := Volumes(volumes.engine)).version = "another"
    names = [volumes.create("test", image), volumes.create("test", "sha256:gone"), earlier.create("test", image)]
    foreign = daemon().create_volume(f"not-{LABEL}-{time.time_ns()}")["Name"]
    try:
        soon, before = (datetime.now(UTC) + timedelta(hours=hours) for hours in (1, -1))
        assert [name in volumes.stale(soon) for name in (*names, foreign)] == [False, True, True, False]
        assert not set(names) & set(volumes.stale(before))
    finally:
        assert all(map(volumes.remove, (*names, foreign)))
    assert not volumes.remove(foreign)
