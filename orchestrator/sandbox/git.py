"""The host's git, with none of the user's settings that could change a result."""

import os
import shutil
import subprocess
from typing import IO, Any

from orchestrator.errors import InvalidInput

NEEDED = "git is needed on this machine, to write patches and fetch repositories; install it"


def require_git() -> None:
    if not shutil.which("git"):
        raise InvalidInput(NEEDED)


def git(folder: str, *arguments: str, as_user: bool = False, **streams: int | IO[Any] | bytes | None) -> bytes:
    """`as_user` keeps the user's credentials, proxies and URL rewrites, for a fetch."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    if as_user:
        env |= {name: value for name, value in os.environ.items() if name.startswith(("GIT_SS", "GIT_CONFIG_"))}
    else:
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        env |= {"HOME": os.devnull, "XDG_CONFIG_HOME": os.devnull}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **streams}
    # A session of its own, so that Ctrl-C does not end the saving of a Run that it has stopped.
    result = subprocess.run(
        ["git", *arguments], cwd=folder, env=env, stderr=subprocess.PIPE, start_new_session=True, **options
    )
    if result.returncode:
        raise OSError(f"git: {result.stderr.decode(errors='replace').strip()[-500:]}")
    return result.stdout or b""
