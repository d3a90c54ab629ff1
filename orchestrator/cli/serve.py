"""The serve command."""

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from orchestrator.cli.common import BackendOption, CeilingFile, Positive, Whole, say, wait_for, warn
from orchestrator.controller.controller import LocalController
from orchestrator.desk.remote import TOKEN_FILE, is_loopback
from orchestrator.errors import InvalidInput, Stop
from orchestrator.locations import home, whoami
from orchestrator.record.otlp_settings import exporting
from orchestrator.record.store import Store
from orchestrator.sandbox.egress.upstream import authority
from orchestrator.server.app import listen, open_doors, until_signal
from orchestrator.server.machine import Machine, announcing, kept_token
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.run import Run


def serve(
    *files: Annotated[Path, Parameter(allow_leading_hyphen=False)],
    host: str = "127.0.0.1",
    port: int = 8420,
    model: str | None = None,
    backend: BackendOption = "auto",
    parallel: Positive = 32,
    warm: Whole = 2,
    ceiling: CeilingFile = None,
    settings: Annotated[Path | None, Parameter(show=False)] = None,
    address: Annotated[str, Parameter(env_var="POD_IP", show=False)] = "",
    kubeconfig: Annotated[str | None, Parameter(show=False)] = None,
) -> None:
    """Serve the HTTP API and the web console, and run what is submitted.

    Parameters
    ----------
    files: Models, Policies, McpServers and Skills that submitted Runs can name.
    host: The address to listen on. Any but loopback belongs behind a proxy that speaks TLS.
    port: 0 takes a free one.
    model: The model's name at the default endpoint.
    parallel: How many Runs go at once.
    warm: With Docker: how many sandboxes of each recent kind wait, started, for the next Runs.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    with exporting(warn) as exporters:
        if settings:  # The Helm chart gives these.
            from orchestrator.platform import replica
            from orchestrator.platform.settings import Settings

            if not address:  # A canary that nothing could reach would prove any network wall.
                raise InvalidInput("a replica needs its own address in POD_IP")
            return wait_for(replica.serve(Settings.read(settings), address, kubeconfig, exporters))
        own, operator = Catalog.of_files(files, model), Catalog.of_operator(ceiling)
        if runs := own.own(Run):
            raise InvalidInput(f"{runs[0].source}: a server takes its Runs from `orchestrator run --server URL`")
        if operator:
            operator.main_policy(str(ceiling))
        controller = LocalController(Store(home()), backend, parallel, exporters)
        return wait_for(serve_machine(controller, own, operator, host, port, warm))


async def serve_machine(
    controller: LocalController, own: Catalog, operator: Catalog | None, host: str, port: int, warm: int
) -> None:
    listener = listen(host, port)
    port = listener.getsockname()[1]
    token = kept_token(home() / TOKEN_FILE, "ORCHESTRATOR_TOKEN")
    machine = Machine(controller, token, whoami(), own, operator)
    with contextlib.ExitStack() as stack:
        if listener.getsockname()[0] in ("127.0.0.1", "0.0.0.0"):
            stack.enter_context(announcing(home(), port))
        async with controller, open_doors(machine, home(), listener):
            machine.resume_own()
            chores = [asyncio.create_task(chore) for chore in (machine.keep_sweeping(), machine.keep_warm(warm))]
            url = (
                f"http://{authority(listener.getsockname()[0].replace('0.0.0.0', '127.0.0.1'), port, always_port=True)}"
            )
            say(f"Console:  {url}/login#token={token}\nCommands: export ORCHESTRATOR_SERVER={url}")
            print(end="", flush=True)
            if not is_loopback(host):
                warn("Other machines can reach this port, and the token travels in clear: put a TLS proxy before it.")
            await until_signal()
            for chore in chores:
                chore.cancel()
            await controller.wind_down(Stop("Cancelled", "the server was stopped"))
            await asyncio.wait(chores)
