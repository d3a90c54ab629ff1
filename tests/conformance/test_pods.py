"""What the kubernetes backend does beyond the others."""

import asyncio

from orchestrator.locations import version
from orchestrator.sandbox.backend import Blueprint
from orchestrator.sandbox.kubernetes.pods import Pool
from orchestrator.spec.run import Limits, SandboxSpec
from tests.support import cluster
from tests.support.project import OPEN, ROOT, eventually, manifest
from tests.support.servers import call, shell


def test_services_share_the_pod_and_mcp_servers_get_their_own(on_cluster):
    web = {
        "name": "web",
        "image": f"orchestrator-sandbox:{version()}",
        "command": ["sh", "-c", "cd /tmp; echo '$(A)' $A > a; python3 -m http.server 8000"],
        "env": {"A": "served"},
    }
    server = manifest(
        "McpServer",
        "odd",
        command=["python3", "mcp_server.py"],
        inputs=[{"from": str(ROOT / "tests/support/mcp_server.py")}],
    )
    on_cluster.model.script(
        shell("curl -s localhost:8000/a; ls /var/run/secrets; cat /skills/fix-bug/SKILL.md | wc -l"),
        call("odd__env", value="USER"),
    )
    pods, maps = [], []

    def skills():
        return [m for m in cluster.items("configmaps", "-n", cluster.CONFORMANCE) if "binaryData" in m]

    def look(_, entry):
        if type(entry.event).__name__ == "ToolsPinned":
            pods.extend(cluster.items("pods", "-n", cluster.CONFORMANCE, "-l", f"orchestrator.dev/run={entry.run_id}"))
            maps.extend(skills())

    tools = {"programs": ["curl"], "mcp": [{"server": "odd", "tools": ["env"]}]}
    run = on_cluster.run(
        server,
        policy=OPEN,
        tools=tools,
        skills=["fix-bug"],
        sandbox={"services": [{**web, "readiness": {"port": 8000}}]},
        during=look,
    )
    served, no_token, skill_lines = on_cluster.model.results[0].splitlines()
    assert (served, "No such file" in no_token, int(skill_lines) > 5, on_cluster.model.results[1]) == (
        "$(A) served",
        True,
        True,
        "agent",
    )
    assert sorted(len(pod["spec"]["containers"]) for pod in pods) == [1, 2]
    assert cluster.items("pods", "-n", cluster.CONFORMANCE, "-l", f"orchestrator.dev/run={run.status.id}") == []
    uids = {pod["metadata"]["uid"] for pod in pods}
    [ours] = [m["metadata"]["name"] for m in maps if m["metadata"]["ownerReferences"][0]["uid"] in uids]
    eventually(lambda: ours not in [m["metadata"]["name"] for m in skills()])


def test_root_cannot_be_had(on_cluster):
    run = on_cluster.script("true", policy={**OPEN, "permit": {"root": True}}, sandbox={"user": 0})
    assert "cannot be had on Kubernetes" in run.status.message


def test_a_warm_pod_serves_once_and_only_its_own_shape(on_cluster):
    async def claim():
        async with cluster.backend("kubernetes") as backend:
            backend.settings = backend.settings.changed(pools=[Pool(size=1)])
            await backend.pool.fill(await backend.wanted())
            image = await backend.prepare(SandboxSpec(), None, print)
            specs = (SandboxSpec(memory="1Gi"), SandboxSpec(), SandboxSpec())
            pods = [backend.instance(Blueprint("run", spec, image, Limits().command_output)) for spec in specs]
            await asyncio.gather(*(pod.remove() for pod in pods))
            return [bool(pod.warm_since) for pod in pods]

    assert asyncio.run(claim()) == [False, True, False]
