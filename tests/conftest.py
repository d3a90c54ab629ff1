import asyncio
import functools
import os
import shutil

import pytest
from hypothesis import settings

from orchestrator.errors import Stop
from orchestrator.sandbox.choose import choose_backend
from tests.support import cluster, images
from tests.support.project import Project
from tests.support.served import Served
from tests.support.servers import Model, Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@functools.cache
def problem_with(backend):
    if backend == "kubernetes":
        return None if cluster.KUBECONFIG else "no cluster: TEST_KUBECONFIG is not set"
    try:
        asyncio.run(choose_backend(backend))
    except Stop as problem:
        return problem.message
    return None


def require(backend):
    if problem := problem_with(backend):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    if backend == "docker":
        images.bundled_image()
    return backend


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    """No test sees the user's keys, collector, proxy or record."""
    for name in list(os.environ):
        is_setting = name.startswith(("OPENAI_", "OTEL_", "ORCHESTRATOR_")) and name != "ORCHESTRATOR_BASE_IMAGE"
        if is_setting or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))


@pytest.fixture
def model():
    with Model() as server:
        yield server


@pytest.fixture
def web():
    with Server() as server:
        yield server


@pytest.fixture
def project(tmp_path, model, monkeypatch):
    """For what does not depend on the backend: it takes the quicker one."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    project = Project(folder, model, lambda: require("docker" if problem_with("local") else "local"))
    yield project
    if "opened" in project.__dict__:
        project.store.close()


@pytest.fixture(params=["docker", "local"])
def each(request, project):
    """The project, once on each backend."""
    project.choose_backend = lambda: require(request.param)
    return project


@pytest.fixture
def on_cluster(project):
    require("kubernetes")
    project.choose_backend = lambda: "kubernetes"
    return project


@pytest.fixture
def on_docker(project):
    require("docker")
    project.choose_backend = lambda: "docker"
    return project


@pytest.fixture
def on_local(project):
    require("local")
    project.choose_backend = lambda: "local"
    return project


@pytest.fixture
def served(project):
    server = Served(project)
    yield server
    if server.process.poll() is None:
        server.stop()


@pytest.fixture
def browser():
    """Name it last: while it is there, its event loop runs in this thread."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
