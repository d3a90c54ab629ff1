"""A real `orchestrator serve`, and what it takes to talk to one."""

import io
import re
import socket
import tarfile

import httpx2

from tests.support.project import eventually, manifest

ASKS = {
    "extends": "default",
    "rules": [{"name": "ask-tac", "decision": "ask", "program": "tac", "reason": "It turns things over."}],
}


class Client(httpx2.Client):
    def __init__(self, url, token):
        super().__init__(
            base_url=url, headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=120, trust_env=False
        )
        self.url, self.token = url, token

    def submit(self, *others, name="job", **spec):
        reply = self.post("/v1/runs", json=[manifest("Run", name, **spec), *others])
        assert reply.status_code == 201, reply.text
        return reply.json()["items"][0]["status"]["id"]

    def status(self, run):
        return self.get(f"/v1/runs/{run}").json()["status"]

    def when(self, run, **expected):
        return eventually(lambda: expected.items() <= (found := self.status(run)).items() and found, 120)

    def ended(self, run):
        return eventually(lambda: (found := self.status(run)).get("finishedAt") and found, 120)

    def routes(self, run):
        """Each that the API describes, and each page, aimed at one Run."""
        described = self.get("/v1/openapi.json").json()["paths"]
        values = {"run": run, "approval": 1, "name": "report.md"}
        found = [(method.upper(), path.format(**values)) for path, methods in described.items() for method in methods]
        pages = ["/", f"/runs/{run}", "/approvals", f"/compare?run={run}&run={run}", "/costs", "/v1/openapi.json"]
        return [*found, *(("GET", page) for page in pages), ("POST", "/logout")]

    def announce(self, path, size):
        """The status that comes back for a body which is announced and never sent."""
        with socket.create_connection((self.base_url.host, self.base_url.port), 20) as raw:
            raw.sendall(
                f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {self.token}\r\nContent-Length: {size}\r\n\r\n".encode()
            )
            return int(raw.makefile("rb").read().split()[1])


class Served(Client):
    def __init__(self, project, *arguments):
        self.project, self.arguments, self.port = project, arguments, 0
        super().__init__(*self.start())

    def start(self):
        project = self.project
        own = project.save(
            "../server.yaml", manifest("Model", "default", **project.model_spec), manifest("Policy", "asks", **ASKS)
        )
        self.process = project.start("serve", own, "--port", self.port, "--backend", project.backend, *self.arguments)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.link, url, self.port, token = re.search(r"((http://\S+:(\d+))/login#token=(\S+))", line).groups()
        return url, token

    def stop(self):
        self.process.terminate()
        errors = self.process.communicate(timeout=60)[1]
        assert (self.process.returncode, errors) == (0, ""), errors

    def cli(self, *arguments, **options):
        return self.project.cli(*arguments, "--server", self.url, **options)


def tar(**files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()
