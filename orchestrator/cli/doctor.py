"""The doctor command."""

import secrets
import shutil

from orchestrator.cli.common import AsJson, open_store, print_json, say, wait_for, warn
from orchestrator.controller.plan import NO_MODEL
from orchestrator.errors import EXIT_CODES, Phase, Stop
from orchestrator.record import otlp_settings
from orchestrator.sandbox.backend import BackendName, Blueprint
from orchestrator.sandbox.choose import choose_backend
from orchestrator.sandbox.git import NEEDED
from orchestrator.sandbox.sandbox import Confinement, Sandbox, Watcher
from orchestrator.spec.base import without_credentials
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.data import Json
from orchestrator.spec.run import MIB, SandboxSpec


async def test_backend(name: BackendName) -> Json:
    try:
        backend, spec = await choose_backend(name), SandboxSpec()
        image = await backend.prepare(spec, None, warn)
        sandbox = Sandbox(backend, Blueprint(f"doctor{secrets.token_hex(3)}", spec, image, MIB), Watcher())
        try:
            await sandbox.start()
            started = await sandbox.confine(Confinement(), {}, "doctor")
        finally:
            await sandbox.aclose()
    except Stop as problem:
        return {"works": False, "problem": problem.message}
    return {"works": True, "programs": image.programs, **started.dump(exclude={"purpose"})}


def default_model() -> str:
    try:
        if not (model := Catalog().model("default")):
            return f"none, so only scripts and replays can run; {NO_MODEL}"
        if key := (spec := model.manifest.spec).api_key:
            key.read()
    except Stop as problem:
        return f"unusable: {problem.message}"
    return f"{spec.model or 'replay'} at {without_credentials(spec.base_url)}, from {model.source}"


def doctor(*, as_json: AsJson = False) -> int:
    """Start a sandbox on each backend, and show which protections hold in it. Exits with 4 if no Run could start."""
    backends = {"docker": wait_for(test_backend("docker")), "local": wait_for(test_backend("local"))}
    settings = {
        "record": open_store().database.location,
        "git": shutil.which("git") or f"missing: {NEEDED}",
        "model": default_model(),
        "traces": without_credentials(
            otlp_settings.endpoint("TRACES") or "not exported; set OTEL_EXPORTER_OTLP_ENDPOINT"
        ),
    }
    if as_json:
        print_json({"backends": backends, **settings})
    for name, found in backends.items() if not as_json else ():
        if not found["works"]:
            say(f"{name:<8}unavailable: {found['problem']}", "warn")
            continue
        say(f"{name:<8}works: started in {found['seconds']:.2f} s, Landlock ABI {found['landlockAbi']}", "good")
        say(f"{'':8}programs: {', '.join(found['programs'])}")
        for protection, held in found["protections"].items():
            say(f"{'':8}{'holds  ' if held else 'MISSING'} {protection}", None if held else "warn")
    for name, value in settings.items() if not as_json else ():
        say(f"{name:<8}{value}")
    can_run = any(found["works"] for found in backends.values()) and shutil.which("git")
    return 0 if can_run else EXIT_CODES[Phase.Error]
