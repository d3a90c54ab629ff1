"""The serve command."""

import contextlib
import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from orchestrator.cli.common import wait_for
from orchestrator.cli.run import export_telemetry
from orchestrator.platform import replica
from orchestrator.platform.settings import Settings


def serve(
    *, settings: Path, address: Annotated[str, Parameter(env_var="POD_IP")], kubeconfig: str | None = None
) -> None:
    """Be a replica of the controller on Kubernetes. The Helm chart runs this.

    Parameters
    ----------
    settings: The file that the chart makes from its values.
    address: Where pods would reach this replica, were they not cut off.
    kubeconfig: In place of the pod's service account.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    with contextlib.ExitStack() as stack:
        wait_for(replica.serve(Settings.read(settings), address, kubeconfig, export_telemetry(stack)))
