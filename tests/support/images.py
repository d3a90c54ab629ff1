"""Images for the tests, each built once from Debian's packages."""

import asyncio
import fcntl
import functools
import hashlib
import io
import subprocess
import tempfile
from pathlib import Path

from orchestrator.sandbox.backend import DEFAULT_IMAGE
from orchestrator.sandbox.docker import images
from orchestrator.sandbox.docker.engine import Engine

INSTALL = "RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends"
RECIPES = {
    "redis": f'FROM {DEFAULT_IMAGE}\n{INSTALL} redis-server\nVOLUME /data\nWORKDIR /data\nCMD ["redis-server"]',
    "settings": f"FROM {DEFAULT_IMAGE}\nRUN echo own > /etc/app.conf && echo hidden > /etc/app.key && chmod 600 /etc/app.key\n"
    "VOLUME /etc/app/state",
    "busybox": f"FROM {DEFAULT_IMAGE} AS build\n{INSTALL} busybox-static && mkdir -p /out/bin "
    "&& cp /bin/busybox /out/bin && for a in $(busybox --list); do ln -n /out/bin/busybox /out/bin/$a || true; done\n"
    "FROM scratch\nCOPY --from=build /out /",
}


def docker(*arguments):
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout


def containers_of(run_id):
    return docker("ps", "-aq", "--filter", f"label=dev.orchestrator.run={run_id}").split()


def one_at_a_time(function):
    @functools.cache
    def locked(*arguments):
        with (Path(tempfile.gettempdir()) / f"orchestrator-tests-{function.__name__}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return function(*arguments)

    return locked


@one_at_a_time
def bundled_image(name=DEFAULT_IMAGE):
    async def obtain():
        await images.obtain(await Engine.open(), name, print)

    asyncio.run(obtain())
    return name


@one_at_a_time
def image(name):
    bundled_image()
    tag = f"orchestrator-test-{name}:{hashlib.sha256(RECIPES[name].encode()).hexdigest()[:12]}"
    engine = asyncio.run(Engine.open())
    if not engine.find_image(tag):
        recipe = io.BytesIO(RECIPES[name].encode())
        assert not images.follow(engine.api.build(fileobj=recipe, tag=tag, network_mode="host", rm=True, decode=True))
    return tag
