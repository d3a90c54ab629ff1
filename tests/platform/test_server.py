"""The API and the console on a cluster, where Kubernetes says who may do what."""

import json
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.cluster import apply, items, kubectl
from tests.support.platform import RELEASE, STRANGER, A, B, ended, token, when
from tests.support.project import OPEN, eventually, manifest
from tests.support.served import Client, tar

pytestmark = [pytest.mark.xdist_group("platform"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def users(platform):
    tokens = {
        "author": token(A, "author", "edit"),
        "viewer": token(A, "viewer", "view"),
        "approver": token(A, "approver", f"{RELEASE}-approve"),
        "neighbour": token(B, "neighbour", "admin", f"{RELEASE}-approve"),
        "stranger": token(STRANGER, "stranger", "admin"),
    }
    with platform.forwarded() as url:
        yield SimpleNamespace(url=url, **{name: Client(url, value) for name, value in tokens.items()})


def test_run_uploads_becomes_an_object_and_brings_the_outputs_back(users, platform, project, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_SERVER", users.url)
    monkeypatch.setenv("ORCHESTRATOR_TOKEN", users.author.token)
    project.model_spec = None
    project.write("src/large", bytes(3 * 2**20))
    project.write("skills/mine/SKILL.md", "---\nname: mine\ndescription: Mine.\n---\nBe brief \U0001f642\n")
    for folder, policy in (("sent", OPEN), (None, {**OPEN, "files": {"protect": ["large"]}})):
        path = project.manifests(
            name="sent",
            task="wc -c < large > size",
            inputs=[{"from": "src"}],
            outputs=["size"],
            skills=["mine"],
            policy=policy,
        )
        [run] = project.json("run", path)
        assert (
            project.folder / "results" / (folder or f"sent-{run['status']['id']}") / "outputs/size"
        ).read_text() == "3145728\n"
        assert ended(A, run["metadata"]["name"])["id"] == run["status"]["id"]
    assert project.json("show", "sent")[0]["status"]["id"] == run["status"]["id"]
    assert '"protect":["large"]' in project.cli("events", "sent").out
    assert "Verified" in project.cli("verify", "sent").out
    assert platform.cli("prune", "--older-than", "0s", "-l", "orchestrator.dev/name=sent").startswith("Deleted 1 Run ")
    assert project.json("show", "sent")[0]["status"]["id"] != run["status"]["id"]
    assert ended(A, run["metadata"]["name"])["phase"] == "Succeeded"
    apply(A, manifest("Policy", "managed", default="deny"))
    clash = project.manifests(manifest("Policy", "managed", **OPEN), script=["true"])
    assert "has a different Policy managed" in project.cli("run", clash, code=2).err


def test_no_token_a_wrong_one_and_another_tenants_are_refused_on_every_route(users):
    users.author.when(run := users.author.submit(name="secret-name", script=["echo x | tac"]), approvalsPending=[1])
    routes = users.author.routes(run)
    for wrong in (None, "wrong", users.author.token[:-8] + "AAAAAAAA"):
        assert {Client(users.url, wrong).request(*route).status_code for route in routes} == {401}
    bodies = {"runs": manifest("Run", "planted", script=["true"]), "1": {"approved": True}}
    for method, path in routes:
        body = bodies.get(path.rpartition("/")[2].replace("checks", "runs"), {})
        if path not in ("/logout", "/v1/openapi.json"):
            for client in (users.neighbour, users.stranger):
                aimed = client.request(method, path + "?&"["?" in path] + f"tenant={A}", json=body)
                assert aimed.status_code == 403, (path, aimed.text)
            if run in path:
                assert users.neighbour.request(method, path, json=body).status_code == 404, path
            elif method == "GET":
                assert not any(text in users.neighbour.get(path).text for text in (run, "secret-name", A)), path
    assert users.neighbour.get("/v1/events", params={"run": run}).status_code == 404
    upload = users.author.post("/v1/uploads", content=tar(a=b"a")).json()["upload"]
    theirs = manifest("Run", "thief", script=["true"], inputs=[{"upload": upload}])
    assert "no upload" in users.neighbour.post("/v1/runs", json=theirs).json()["error"]
    apply(B, theirs)
    assert "no upload" in ended(B, "thief")["message"]
    assert users.author.announce("/v1/uploads", 2**30 + 1) == 413
    assert users.author.status(run)["approvalsPending"] == [1]


def test_approving_is_a_permission_of_its_own_and_works_in_a_browser(users, browser):
    answer, cancel = "/v1/runs/secret-name/approvals/1", "/v1/runs/secret-name/cancel"
    assert [client.post(answer, json={"approved": True}).status_code for client in (users.author, users.viewer)] == [
        403,
        403,
    ]
    for client in (users.viewer, users.approver):
        submitted = client.post("/v1/runs", json=manifest("Run", "planted", script=["true"]))
        assert (submitted.status_code, client.post(cancel).status_code) == (403, 403)
    with browser.new_context(base_url=users.url) as context:
        (page := context.new_page()).goto("/approvals")
        page.get_by_label("Token").fill(users.approver.token)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_text("No call is waiting")).to_be_visible(timeout=60_000)
    assert ended(A, "secret-name")["phase"] == "Succeeded"
    events = map(json.loads, users.viewer.get("/v1/runs/secret-name/events").text.splitlines())
    assert [e["data"]["by"] for e in events if e["type"] == "ApprovalAnswered"] == [
        f"system:serviceaccount:{A}:approver"
    ]


def test_runs_that_wait_are_listed_followed_and_cancelled(users, project, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_TOKEN", users.neighbour.token)
    for name in ("busy-1", "busy-2"):
        users.neighbour.when(users.neighbour.submit(name=name, script=["sleep 600"]), phase="Running")
    project.model_spec = None
    client = project.start("run", project.manifests(name="last", script=["true"]), "--server", users.url)
    eventually(lambda: any(run["metadata"]["name"] == "last" for run in items("runs", "-n", B)))
    when(B, "last", reason="Queued")
    page = users.neighbour.get("/v1/runs?limit=1").json()
    assert [(item["name"], item["status"]["phase"]) for item in page["items"]] == [("last", "Pending")]
    assert (
        users.neighbour.get("/v1/runs", params={"limit": 1, "page": page["next"]}).json()["items"][0]["name"]
        == "busy-2"
    )
    assert "Queued" in users.neighbour.get("/runs/last").text
    assert "Cancelled" in project.cli("cancel", "last", "--server", users.url).out
    assert client.wait(60) == 130
    assert "Cancelled" in project.cli("cancel", "busy-1", "--server", users.url).out
    kubectl("delete", "runs", "--all", "-n", B)
