"""The HTTP API of `orchestrator serve` on one machine."""

import io
import json
import random
import socket
import stat
import subprocess
import tarfile
import threading
import time

import jsonschema
import pytest
import yaml

from orchestrator.errors import InvalidInput, TooMuch
from orchestrator.locations import home
from orchestrator.record import uploads
from tests.support.project import OPEN, eventually, manifest
from tests.support.served import Client, Served, tar


def events(reply):
    return [json.loads(line) for line in reply.text.splitlines()]


def test_upload_submit_follow_and_download(served):
    upload = served.post("/v1/uploads", content=tar(a=b"<script>1</script>")).json()["upload"]
    run = manifest(
        "Run", "job", script=["cp in/a 'é x.html'"], inputs=[{"upload": upload, "to": "in"}], outputs=["*.html"]
    )
    run_id = served.post("/v1/runs", content=yaml.safe_dump(run)).json()["items"][0]["status"]["id"]
    seen = []
    while not seen or seen[-1]["type"] != "RunEnded":
        seen += events(served.get(f"/v1/runs/{run_id}/events", params={"after": len(seen), "wait": 30}))
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert served.status("job")["phase"] == "Succeeded"
    output = served.get(f"/v1/runs/{run_id}/results/outputs/é x.html")
    assert (output.content, output.headers["Content-Type"]) == (b"<script>1</script>", "application/octet-stream")
    assert output.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%A9%20x.html"
    with tarfile.open(fileobj=io.BytesIO(served.get(f"/v1/runs/{run_id}/results").content)) as packed:
        assert sorted(packed.getnames()) == ["changes.patch", "outputs/é x.html", "report.md"]
    assert served.get(f"/v1/runs/{run_id}/results/..%2F..%2Fserver-token").status_code == 404
    (saved := home() / "results/job/report.md").unlink()
    saved.symlink_to(home() / "signing-key.pem")
    assert "was changed" in served.get(f"/v1/runs/{run_id}/results/report.md").json()["error"]


def test_lists_are_filtered_and_paged_and_match_the_description(served):
    runs = [manifest("Run", f"r{n}", script=["true" if n else "false"]) for n in range(5)]
    for number, run in enumerate(runs):
        run["metadata"] |= {"labels": {"odd": str(number % 2)}, "namespace": "red"}
    for item in served.post("/v1/runs", json=runs).json()["items"]:
        served.ended(item["status"]["id"])

    def names(**query):
        page = served.get("/v1/runs", params=query).json()
        return [item["name"] for item in page["items"]] + (
            names(**query | {"page": page["next"]}) if page["next"] else []
        )

    assert names(limit=2) == ["r4", "r3", "r2", "r1", "r0"]
    assert (names(selector="odd=1", limit=1), names(phase="Failed"), names(tenant="blue")) == (["r3", "r1"], ["r0"], [])
    assert [(c["name"], c["solved"]) for c in served.get("/v1/costs?by=label:odd").json()["items"]] == [
        ("0", 2),
        ("1", 2),
    ]
    described = served.get("/v1/openapi.json").json()
    for name, value in (("Runs", served.get("/v1/runs").json()), ("Manifest", runs[0])):
        jsonschema.validate(value, {"$ref": f"#/components/schemas/{name}", "components": described["components"]})


def test_all_events_can_be_followed_from_a_cursor_even_those_of_other_processes(served, project):
    cursor = served.get("/v1/events").headers["Orchestrator-Cursor"]
    other = threading.Timer(0.3, project.cli, ["run", project.manifests(script=["true"])])
    other.start()
    seen = []
    while not seen or seen[-1]["type"] != "RunEnded":
        reply = served.get("/v1/events", params={"after": cursor, "wait": 50})
        assert reply.text, "it did not wait"
        seen, cursor = seen + events(reply), reply.headers["Orchestrator-Cursor"]
    other.join()
    assert [event["seq"] for event in seen] == list(range(1, len(project.outcome().entries) + 1))


def test_approve_reject_and_cancel(served):
    run = served.submit(script=["echo a | tac", "echo b | tac", "echo kept > a; sleep 600"], policy="asks")
    served.when(run, approvalsPending=[1])
    assert served.post(f"/v1/runs/{run}/approvals/2", json={"approved": True}).status_code == 409
    assert served.post(f"/v1/runs/{run}/approvals/1", json={"approved": "no"}).status_code == 400
    assert served.post(f"/v1/runs/{run}/approvals/1", json={"approved": True, "by": "someone"}).status_code == 400
    assert served.post(f"/v1/runs/{run}/approvals/1", json={"approved": True}).json()["action"] == "echo a | tac"
    served.when(run, approvalsPending=[2])
    assert served.post(f"/v1/runs/{run}/approvals/2", json={"approved": False, "comment": "not b"}).status_code == 200
    eventually(lambda: '"sleep","600"' in served.get(f"/v1/runs/{run}/events").text)
    assert served.post(f"/v1/runs/{run}/cancel").status_code == 202
    assert "not b" in served.when(run, phase="Cancelled")["report"]
    assert "+kept" in served.get(f"/v1/runs/{run}/results/changes.patch").text
    assert served.post(f"/v1/runs/{run}/cancel").status_code == 409


def test_no_route_answers_without_the_token_or_to_another_site(served):
    routes = served.routes(run := served.submit(script=["sleep 600"]))
    assert len(routes) > 20
    for token in (None, "wrong", served.token[:-1], served.token + "x"):
        with Client(served.url, token) as stranger:
            assert {route: stranger.request(*route).status_code for route in routes} == dict.fromkeys(routes, 401)
    for headers in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": "http://["},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert {served.request(*route, headers=headers).status_code for route in [*routes, ("POST", "/login")]} == {403}
    assert served.status(run).get("finishedAt") is None
    assert stat.S_IMODE((home() / "server-token").stat().st_mode) == 0o600
    assert served.url.startswith("http://127.0.0.1:")


def test_too_much_is_refused_before_it_is_read(served):
    assert [served.announce(path, 2**40) for path in ("/v1/uploads", "/v1/runs", "/login")] == [413] * 3
    assert served.announce("/v1/runs/a/approvals/1", 10**6) == 413
    assert served.post("/v1/uploads", content=iter([b"no length"])).status_code == 411
    assert "200,000 values" in served.post("/v1/runs", json=[{}] * 300_000).json()["error"]
    assert "nested more than" in served.post("/v1/runs", json=json.loads("[" * 100 + "]" * 100)).json()["error"]


def test_an_upload_that_is_cut_off_leaves_nothing(served, project):
    def count():
        return project.store.database.rows("SELECT (SELECT count(*) FROM uploads), count(*) FROM upload_pieces")[0]

    with socket.create_connection(("127.0.0.1", served.port)) as raw:
        head = f"POST /v1/uploads HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {served.token}\r\nContent-Length: {2**23}\r\n\r\n"
        raw.sendall(head.encode() + bytes(2**22))
        eventually(lambda: count()[1])
    eventually(lambda: count() == (0, 0))


def test_uploads_are_a_tenants_own_have_a_quota_and_expire(project, monkeypatch):
    red, blue = (uploads.Uploads(project.store.database, name) for name in ("red", "blue"))
    needed, idle = red.reserve(60, quota=100), red.reserve(40, quota=100)
    with pytest.raises(TooMuch):
        red.reserve(1, quota=100)
    with pytest.raises(InvalidInput, match="no upload"):
        blue.claim(needed)
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 3700)  # noqa: B008
    uploads.expire(project.store.database, {needed})
    assert red.claim(needed) == 60
    with pytest.raises(InvalidInput, match="no upload"):
        red.claim(idle)


def test_a_submission_cannot_use_the_servers_files_or_variables_and_starts_whole_or_not_at_all(served, project):
    def model(**spec):
        return manifest("Model", "own", baseUrl=project.model.url, model="m", **spec)

    def run(**spec):
        return manifest("Run", "bad", script=["true"], **spec)

    for document, cause in [
        (run(inputs=[{"from": str(project.folder)}]), "cannot see local paths"),
        (run(inputs=[{"git": {"url": f"file://{project.folder}", "commit": "a" * 40}}]), "only http and https"),
        (run(inputs=[{"upload": "a" * 32}]), "there is no upload"),
        (run(policy="absent"), "no Policy is named"),
        (run(limits={"tokns": 1}), "did you mean 'tokens'"),
        (model(apiKey={"env": "HOME"}), "not from env"),
        (model(apiKey={"file": str(home() / "server-token")}), "cannot see local paths"),
    ]:
        reply = served.post("/v1/runs", json=[manifest("Run", "good", script=["true"]), document])
        assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text
    assert served.get("/v1/runs").json()["items"] == []
    assert {
        served.get(path).status_code for path in ("/v1/runs?selector==", "/v1/runs?limit=0", "/v1/runs?page=x")
    } == {400}
    assert served.get("/v1/runs/%00").status_code == 404


def test_the_ceiling_holds_over_what_is_submitted(project):
    ceiling = project.save(
        "ceiling.yaml", manifest("Policy", "top", **OPEN, rules=[{"name": "no", "decision": "deny", "program": "tac"}])
    )
    served = Served(project, "--ceiling", ceiling)
    run = served.submit(manifest("Policy", "top", **OPEN), script=["echo a | tac"], policy="top")
    assert served.ended(run)["reason"] == "CommandRefused"
    served.stop()


def test_a_killed_server_goes_on_with_its_runs_and_a_stopped_one_keeps_their_work(served, project):
    run = served.submit(script=["echo 1 >> log", "echo a | tac", "echo 2 >> log; cat log; sleep 600"], policy="asks")
    served.when(run, approvalsPending=[1])
    served.process.kill()
    served.process.wait()
    assert "no token for" in served.cli("list", code=2).err
    served.start()
    served.when(run, approvalsPending=[2])
    served.post(f"/v1/runs/{run}/approvals/2", json={"approved": True})
    project.wait_for('"sleep","600"')
    served.stop()
    assert (project.outcome().end, project.outcome().text("changes.patch").endswith("+1\n+2\n")) == (
        "Cancelled Cancelled",
        True,
    )


@pytest.mark.parametrize("length", [16, 40, 60, 1500])
def test_a_session_holds_for_a_token_of_any_length(project, monkeypatch, length):
    monkeypatch.setenv("ORCHESTRATOR_TOKEN", token := random.Random(0).randbytes(length).hex()[:length])
    served = Served(project, "--warm", 0)
    with Client(served.url, None) as browser:
        browser.post("/login", data={"token": token})
        assert browser.get("/v1/runs").status_code == 200
    served.stop()


def test_a_warm_sandbox_serves_one_run_of_its_own_kind_and_none_is_left(on_docker):
    def warm():
        listing = ["docker", "ps", "-aq", "--no-trunc", "--filter", "label=dev.orchestrator.run=pool"]
        return set(subprocess.check_output(listing, text=True).split()) - others

    others = set()
    others |= warm()
    served = Served(on_docker, "--warm", 1)
    [first] = eventually(warm)
    eventually(lambda: subprocess.run(["docker", "top", first], capture_output=True, text=True).stdout.count("serve"))
    for value in ("a", "b"):
        run = served.submit(
            manifest("Policy", "open", **OPEN),
            script=["echo $X >> log; cat log"],
            policy="open",
            sandbox={"env": {"X": value}},
        )
        assert served.ended(run)["report"].endswith(f"cat log\n{value}\n```")
    eventually(lambda: warm() and first not in warm())
    hungry = served.submit(
        manifest("Policy", "open", **OPEN),
        script=["head -c 3M /dev/zero > big"],
        policy="open",
        sandbox={"disk": "1Mi"},
    )
    assert served.ended(hungry)["reason"] == "DiskLimit"
    served.stop()
    assert warm() == set()
