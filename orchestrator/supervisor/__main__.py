"""Usage: serve SECRET_DIGEST [LISTENING_FD|stdio CANARY NAME] | relay | plan PROGRAM... | fill PROGRAM..."""

import sys

# Imports wait until they are needed, since each sandbox pays for them.
command, *arguments = sys.argv[1:]
bytearray(2**20)  # Once it has freed so much, glibc stops mapping and unmapping a buffer for every read.
if command == "relay":
    from .relay import relay

    relay()
elif command == "serve":
    import gc

    gc.disable()  # Imports leave no garbage, and what is frozen stays shared with the forks.
    from .server import serve

    gc.freeze()
    gc.enable()
    serve(*arguments)
else:
    from .toolbox import stage

    stage(command, arguments)
