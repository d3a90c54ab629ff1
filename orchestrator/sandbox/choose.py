"""Picks the backend."""

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import Backend, BackendName


async def choose_backend(name: BackendName) -> Backend:
    problems = []
    for candidate in ("docker", "local") if name == "auto" else (name,):
        try:
            if candidate == "docker":
                from orchestrator.sandbox.docker.backend import DockerBackend

                return await DockerBackend.open()
            from orchestrator.sandbox.local.backend import LocalBackend

            return LocalBackend()
        except Stop as problem:
            problems.append(problem.message)
    raise Stop("SandboxUnavailable", "; and ".join(problems))
