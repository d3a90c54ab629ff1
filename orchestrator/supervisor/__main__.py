"""Usage: serve SECRET_DIGEST [LISTENING_FD CANARY NAME] | relay | plan PROGRAM... | fill PROGRAM..."""

import sys

# Imports wait until they are needed: two interpreters start for each sandbox.
command, *arguments = sys.argv[1:]
if command == "relay":
    from .relay import relay

    relay()
elif command == "serve":
    sys.modules["ssl"] = None  # type: ignore[assignment]  # asyncio does without it
    from .server import serve

    serve(*arguments)
else:
    from .toolbox import stage

    stage(command, arguments)
