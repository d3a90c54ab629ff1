"""The model clients of a process. Runs that use the same endpoint share its connections."""

import asyncio
import functools
import importlib
from collections.abc import Callable, Mapping

from orchestrator.errors import InvalidInput
from orchestrator.llm.chat import Source
from orchestrator.llm.prices import pricing
from orchestrator.llm.replay import ReplayModel, recorded_replies, replies_in_file
from orchestrator.record.events import ModelReplied
from orchestrator.record.redact import Secrets
from orchestrator.record.store import Store
from orchestrator.spec.model import ModelSpec


def load_clients() -> None:
    """For a server, so that its first Run does not wait for them."""
    for module in ("orchestrator.llm.client", "genai_prices"):
        importlib.import_module(module)


def live_model(spec: ModelSpec, secrets: Secrets) -> Source:
    from orchestrator.llm.client import LiveModel

    pricing(spec)
    try:
        return LiveModel(spec, secrets.read_header(spec.api_key) if spec.api_key else None, secrets.headers(spec))
    except ValueError as error:
        raise InvalidInput(f"the address of {spec.model} cannot be used: {error}") from None


class Models:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.live: dict[str, asyncio.Future[Source]] = {}

    def opener(
        self, spec: ModelSpec, secrets: Secrets, played: Mapping[str, int] = {}
    ) -> Callable[[], asyncio.Future[Source]]:
        if replay := spec.replay:
            source = ReplayModel(
                replies_in_file(replay.file) if replay.file else self.replies_of(replay.run or ""), played
            )
            (ready := asyncio.Future[Source]()).set_result(source)
            return lambda: ready
        key = repr((spec.model_dump_json(), spec.api_key and secrets.read(spec.api_key), secrets.headers(spec)))
        return functools.partial(self.open_live, key, spec, secrets)

    def open_live(self, key: str, spec: ModelSpec, secrets: Secrets) -> asyncio.Future[Source]:
        """The client and the prices load in a thread, while the sandbox starts."""
        if key not in self.live:
            self.live[key] = asyncio.ensure_future(asyncio.to_thread(live_model, spec, secrets))
        return self.live[key]

    def replies_of(self, run: str) -> list[ModelReplied]:
        return recorded_replies(self.store.lines(self.store.find(run, finished=True).status.id), f"the Run {run}")

    async def close(self) -> None:
        for opening in self.live.values():
            if opening.done() and not opening.cancelled() and not opening.exception():
                await opening.result().close()
