"""Several Runs at once, with each refusal printed as it happens."""

import asyncio

import orchestrator
from orchestrator.record.events import CallDecided, Entry


def tell_of_refusals(entry: Entry) -> None:
    if isinstance(entry.event, CallDecided) and not entry.event.allowed:
        print("refused:", entry.event.summary)


specs = [{"script": [line], "limits": {"time": "1m"}} for line in ("ls", "sudo ls")]
for result in asyncio.run(orchestrator.run_all(*specs, on_event=tell_of_refusals)):
    print(result.status.phase, result.status.reason)
