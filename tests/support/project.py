"""A user's folder, with manifests in it, and ways to run them."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import yaml

from orchestrator.controller.controller import LocalController
from orchestrator.controller.plan import Planner
from orchestrator.locations import home
from orchestrator.record.store import Store
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.run import Run
from tests.support import cluster

ROOT = Path(__file__).parents[2]
OPEN = {"default": "allow"}


def manifest(kind, name, /, **spec):
    return {"apiVersion": "orchestrator.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.03)
    return result


class Outcome:
    def __init__(self, store, run_id):
        self.status = store.find(run_id).status
        self.entries = store.entries(self.status.id)
        self.folder = Path(self.status.results or "/nonexistent")
        self.record = "\n".join(entry.line for entry in self.entries)

    def __repr__(self):
        return f"<{self.end}: {self.status.message} {self.notes} {self.outputs}>"

    def events(self, kind):
        return [entry.event for entry in self.entries if type(entry.event).__name__ == kind]

    def text(self, name):
        return (self.folder / name).read_text()

    @property
    def end(self):
        return f"{self.status.phase} {self.status.reason}".removesuffix(" Completed")

    @property
    def outputs(self):
        return [event.output for event in self.events("ToolReturned")]

    @property
    def notes(self):
        return "\n".join(event.text for event in self.events("Noted"))

    @property
    def processes(self):
        return [process for event in self.events("ProcessesStarted") for process in event.processes]


class Project:
    def __init__(self, folder, model, choose_backend):
        self.folder, self.model, self.choose_backend = folder, model, choose_backend
        self.model_spec = {"baseUrl": f"{model.url}/v1", "model": "scripted", "price": {"input": 1, "output": 10}}

    @property
    def backend(self):
        return self.choose_backend()

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def save(self, name, *documents):
        return self.write(name, yaml.safe_dump_all(documents, sort_keys=False))

    def manifests(self, *others, policy=None, name="job", **spec):
        """`policy` is a name, or the spec of one."""
        documents = [manifest("Model", "default", **self.model_spec)] if self.model_spec else []
        if isinstance(policy, dict):
            documents.append(manifest("Policy", "own", **policy))
        spec |= {"policy": "own" if isinstance(policy, dict) else policy or "default"}
        if "script" not in spec:
            spec.setdefault("task", "Do the thing.")
        return self.save(f"{name}.yaml", manifest("Run", name, **spec), *documents, *others)

    def run(self, *others, ceiling=(), during=None, **spec):
        """Runs in this process. `during` is called with the controller and each entry."""
        catalog = Catalog.of_files([self.manifests(*others, **spec)])
        planner = Planner(catalog, Catalog.of_operator(self.save("ceiling.yaml", *ceiling) if ceiling else None))
        plans = [planner.plan(run) for run in catalog.own(Run)]
        backend = self.backend

        async def execute():
            listeners = [lambda entry: during(controller, entry)] if during else []
            async with (
                cluster.backend(backend) as chosen,
                LocalController(self.store, chosen, 8, listeners) as controller,
            ):
                controller.keeps_results_in_store = False
                return await asyncio.gather(*(controller.submit(plan, self.folder / "results") for plan in plans))

        return Outcome(self.store, asyncio.run(execute())[0].id)

    def script(self, *lines, policy=OPEN, **spec):
        return self.run(script=list(lines), policy=policy, **spec)

    @property
    def store(self):
        if "opened" not in self.__dict__:
            self.opened = Store(home())
        return self.opened

    def outcome(self, name="job"):
        return Outcome(self.store, name)

    def start(self, *arguments, **options):
        if arguments[0] == "run" and "--backend" not in arguments:
            arguments = (*arguments, "--backend", self.backend)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-m", "orchestrator", *map(str, arguments)], **pipes | options)

    def cli(self, *arguments, code=0):
        process = self.start(*arguments)
        process.out, process.err = process.communicate(timeout=240)
        assert "Traceback" not in process.err, process.err
        assert process.returncode == code, process.out + process.err
        return process

    def json(self, *arguments, code=0):
        return [json.loads(line) for line in self.cli(*arguments, "--json", code=code).out.splitlines()]

    def wait_for(self, text, name="job"):
        """Until the record of a Run in another process holds the text."""
        return eventually(lambda: any(r.name == name and text in self.outcome(name).record for r in self.store.runs()))
