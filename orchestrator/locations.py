"""Where things are, on the host and in a sandbox."""

import functools
import os
from pathlib import Path

WORKSPACE = "/workspace"
TASK_HOME = "/home/agent"


def home() -> Path:
    """The folder that holds the record, the signing key and the user's shared manifests."""
    if chosen := os.environ.get("ORCHESTRATOR_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("orchestrator")


def whoami() -> str:
    import getpass

    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # no passwd entry
        user = f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename}"


def bundled(name: str) -> Path:
    """A folder that ships with the product: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / name


@functools.cache
def version() -> str:
    import importlib.metadata

    return importlib.metadata.version("run-orchestrator")
