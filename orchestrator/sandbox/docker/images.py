"""Builds the bundled images, and fetches others."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from urllib.request import getproxies_environment

from orchestrator.errors import InvalidInput, Stop
from orchestrator.locations import bundled
from orchestrator.sandbox.backend import DEFAULT_IMAGE, Say
from orchestrator.sandbox.docker.engine import LABEL, Engine
from orchestrator.spec.data import Json, sha256

Recipe = Literal["default", "minimal"]
TAGS: dict[Recipe, str] = {"default": DEFAULT_IMAGE, "minimal": "orchestrator-sandbox-minimal:local"}
SUITE = "bookworm"
PUBLIC_BASE, BOOTSTRAPPED_BASE = f"debian:{SUITE}-slim", f"orchestrator-base:{SUITE}"


def recipe_digest(recipe: Recipe) -> str:
    return sha256((bundled("sandbox-images") / recipe / "Dockerfile").read_bytes())


def follow(progress: Iterable[Json]) -> str | None:
    """Reads a build or pull to its end, and returns its error."""
    recent: deque[str] = deque(maxlen=4)
    for line in progress:
        if "error" in line:
            return "".join([*recent, line["error"]])
        recent.append(line.get("stream", ""))
    return None


async def obtain(engine: Engine, name: str, say: Say) -> Json:
    found = await engine.call(engine.find_image, name)
    if recipe := next((recipe for recipe, tag in TAGS.items() if tag == name), None):
        if found and (found["Config"].get("Labels") or {}).get(f"{LABEL}.recipe") == recipe_digest(recipe):
            return found
        return await build(engine, recipe, say)
    if not found and (problem := await pull(engine, name, say)):
        raise InvalidInput(f"the image {name} is not on this machine and cannot be pulled: {problem}")
    return found or await engine.call(engine.api.inspect_image, name)


async def pull(engine: Engine, name: str, say: Say) -> str | None:
    say(f"pulling {name}")
    try:
        return await engine.call(lambda: follow(engine.api.pull(name, stream=True, decode=True)))
    except Stop as problem:
        return problem.message


async def build(engine: Engine, recipe: Recipe, say: Say, base: str | None = None, fresh: bool = False) -> Json:
    base = await obtain_base(engine, base or os.environ.get("ORCHESTRATOR_BASE_IMAGE"), say)
    say(f"building {TAGS[recipe]} from {base}, which takes a minute or two, once")
    proxies = {f"{scheme}_proxy": url for scheme, url in getproxies_environment().items()}
    options: Json = {
        "path": str(bundled("sandbox-images") / recipe),
        "tag": TAGS[recipe],
        "buildargs": {"BASE": base, **proxies},
        "labels": {f"{LABEL}.recipe": recipe_digest(recipe)},
        "network_mode": "host",  # where the machine's own package mirror or proxy is
        "nocache": fresh,
    }
    if problem := await engine.call(lambda: follow(engine.api.build(**options, rm=True, forcerm=True, decode=True))):
        raise Stop("SandboxUnavailable", f"{TAGS[recipe]} could not be built: {problem}")
    return dict(await engine.call(engine.api.inspect_image, TAGS[recipe]))


async def build_task_image(engine: Engine, context: Path, tag: str, say: Say) -> None:
    """Someone else's Dockerfile, so unlike our own it is not built on the host's network."""
    if await engine.call(engine.find_image, tag):
        return
    say(f"building {context}/Dockerfile")
    options = {"path": str(context), "tag": tag, "network_mode": os.environ.get("ORCHESTRATOR_BUILD_NETWORK")}
    if problem := await engine.call(lambda: follow(engine.api.build(**options, rm=True, forcerm=True, decode=True))):
        raise InvalidInput(f"{context}/Dockerfile could not be built: {problem}")


async def obtain_base(engine: Engine, chosen: str | None, say: Say) -> str:
    """`bootstrap` asks no registry."""
    candidates = (
        [BOOTSTRAPPED_BASE] if chosen == "bootstrap" else [chosen] if chosen else [PUBLIC_BASE, BOOTSTRAPPED_BASE]
    )
    for name in candidates:
        if await engine.call(engine.find_image, name):
            return name
    if chosen != "bootstrap":
        if not (problem := await pull(engine, candidates[0], say)):
            return candidates[0]
        if chosen:
            raise InvalidInput(f"the base image {chosen} cannot be pulled: {problem}")
    await bootstrap(engine, say)
    return BOOTSTRAPPED_BASE


async def bootstrap(engine: Engine, say: Say) -> None:
    if not shutil.which("mmdebstrap"):
        advice = "install mmdebstrap to make one from Debian's packages, or set ORCHESTRATOR_BASE_IMAGE"
        raise Stop("SandboxUnavailable", f"no registry gave a base image; {advice}")
    say(f"making {BOOTSTRAPPED_BASE} from Debian's packages, in place of a registry's image")
    slim = [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("man", "doc", "locale", "info")]
    with tempfile.TemporaryDirectory() as folder:
        command = ["mmdebstrap", "--quiet", "--variant=apt", *slim, SUITE, f"{folder}/base.tar"]
        process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE, start_new_session=True)
        try:
            _, errors = await process.communicate()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
        if process.returncode:
            raise Stop("SandboxUnavailable", f"mmdebstrap failed: {errors.decode(errors='replace')[-500:]}")
        await engine.call(engine.api.import_image_from_file, f"{folder}/base.tar", *BOOTSTRAPPED_BASE.split(":"))
