"""The entry point."""

import contextlib
import gc
import io
import os
import sys

from orchestrator.errors import EXIT_CODES, Phase


def main() -> None:
    gc.set_threshold(50_000)  # for what is loaded later
    gc.disable()  # Start-up makes objects by the hundred thousand, and no garbage.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Looking for them reads every installed package.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from orchestrator.cli.commands import dispatch, load  # Here, since Ctrl-C can come while it loads.

        load(sys.argv[1:])
        gc.freeze()
        gc.enable()
        code = dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        code = EXIT_CODES[Phase.Cancelled]
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code)  # A thread may still be waiting on an image build or a collector that nobody needs any more.
