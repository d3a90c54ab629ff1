"""What a sandbox sends."""

import asyncio
import contextlib
import os
import socket

import pytest
from hypothesis import example
from hypothesis import strategies as st

from orchestrator.agent.work import Work
from orchestrator.errors import Stop
from orchestrator.gate.approvals import Approvals
from orchestrator.gate.gate import Gate
from orchestrator.sandbox import tree
from orchestrator.sandbox.backend import Address, Blueprint, Image
from orchestrator.sandbox.egress.destinations import Destinations
from orchestrator.sandbox.egress.upstream import Allowance
from orchestrator.sandbox.sandbox import Confinement, Sandbox, Watcher
from orchestrator.spec.policy import Network
from orchestrator.spec.run import RunSpec, SandboxSpec
from orchestrator.supervisor.protocol import HEADER, encode, read_frame
from orchestrator.tools.monitor import Monitor, read_script
from tests.fuzz.common import default_policy, fuzz, in_time, recording
from tests.support.mutations import spliced, spoiled

EXEC = {"kind": "exec", "pid": 2, "parent": 1, "file": "/bin/ls", "argv": ["ls"]}
FILE = {"path": "d/a", "kind": "file", "offset": 0, "length": 2, "mode": 0o644, "mtime": 1.5}
NOTICES = [
    EXEC,
    {**EXEC, "question": "q", "views": [["sudo", "ls"]], "cwd": "/", "foreground": True},
    {**EXEC, "barred": "not there"},
    {"kind": "connect", "via": "dns", "host": "a.test", "port": None, "allowed": False},
    {"kind": "accept", "channel": 1},
]
ENTRIES = [
    {"path": "d", "kind": "dir", "offset": 0, "length": 0},
    FILE,
    {**FILE, "offset": 2},
    {"path": "l", "kind": "link", "offset": 0, "length": 0, "target": "d/a"},
]
REPLIES = {
    "listen": {"port": 3128},
    "confine": {"protections": {"noNetwork": True}, "landlockAbi": 3},
    "probe": {"open": True},
    "run": {"exit": 0, "size": 4, "cwd": "/workspace", "notices": NOTICES},
    "pair": {"channel": 2},
    "send": {"open": True},
    "peek": {"size": 4},
    "end_processes": {"count": 1, "notices": [{"kind": "limit", "reason": "DiskLimit"}]},
    "next_batch": {"entries": ENTRIES},
    **{op: {} for op in ("put", "deadline", "decide", "receive", "close", "clear", "export")},
}


class ScriptedSandbox:
    """A backend, and its one instance, whose supervisor answers from a table. Bytes in it are sent as they are."""

    address, rlimits = Address("scripted", "secret"), {}

    def __init__(self, replies, spoiled_greetings=()):
        self.replies, self.greetings, self.serving = dict(replies), list(spoiled_greetings), []

    def instance(self, *_):
        return self

    async def start(self):
        pass

    async def remove(self):
        await asyncio.gather(*self.serving)

    async def watch(self):
        await asyncio.Future()

    async def diagnose(self, service=None):
        return "it ended"

    async def connect(self):
        ours, theirs = socket.socketpair()
        self.serving.append(asyncio.create_task(self.serve(theirs)))
        return await asyncio.open_connection(sock=ours)

    async def serve(self, connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            await read_frame(reader)
            if self.greetings:
                writer.write(self.greetings.pop())
                return
            writer.write(encode({"id": 0}))
            while (request := (await read_frame(reader))[0])["op"] != "exit":
                if isinstance(reply := self.replies.get(op := request["op"]), bytes):
                    self.replies[op] = REPLIES[op]
                    writer.write(reply)
                    return
                if op == "next_batch":
                    self.replies[op] = {"entries": []}
                if reply is not None:
                    writer.write(encode({**reply, "id": request["id"]}, b"data"))


def sandbox_of(backend, watcher):
    spec = SandboxSpec(services=[{"name": "s", "image": "s", "readiness": {"port": 1, "timeout": "1ms"}}])
    return Sandbox(backend, Blueprint("run", spec, Image("image", "digest", []), 2**20), watcher)


async def use_in_every_way(store, backend):
    """The reasons for which the Run would have been stopped."""
    stops, work = [], Work(RunSpec(task="a", outputs=["**"]), [])
    with recording(store) as recorder, contextlib.closing(work):
        gate = Gate(default_policy(), "", None, Approvals(recorder, 0.001, contextlib.nullcontext, 0), recorder)
        monitor = Monitor("task", gate, Destinations([Network()]), Allowance(1), lambda _: None, stops.append)
        sandbox = sandbox_of(backend, monitor)
        try:
            await sandbox.start()
            recorder.emit(await sandbox.confine(Confinement(), {}, "task"))
            await sandbox.set_deadline(1)
            await sandbox.run("ls", 1)
            await read_script(sandbox, recorder, "a")
            await sandbox.decide("q", True)
            channel = await sandbox.open_stdio()
            with contextlib.suppress(ConnectionResetError):
                await channel.send(await channel.receive())
            await channel.close()
            await sandbox.end_processes()
            await work.collect(sandbox, recorder)
            await sandbox.clear()
            await sandbox.put(work.files)
            for path, node in work.files.items():  # as the patch and the results need them
                assert b"\0" not in os.fsencode(path) + os.fsencode(node.target)
                assert len(b"".join(node.chunks())) == node.size
        except Stop as stop:
            stops.append(stop)
        finally:
            await sandbox.aclose()
    return {stop.reason for stop in stops}


def replies_with(spoil):
    return st.sampled_from(list(REPLIES)).flatmap(lambda op: spoil(REPLIES[op]).map(lambda bad: {**REPLIES, op: bad}))


def batch_of(*entries):
    return {**REPLIES, "next_batch": {"entries": entries}}


SANDBOX_ENDS = {"SandboxLost", "SandboxUnavailable", "DiskLimit", "ProtectionMissing"}


def test_the_scripted_sandbox_is_sound_until_it_is_spoiled(project):
    assert in_time(use_in_every_way(project.store, ScriptedSandbox(REPLIES))) == {"DiskLimit"}


@fuzz(spoiled(REPLIES).filter(lambda table: all(isinstance(table.get(op), dict) for op in REPLIES)), share=2)
@example({**REPLIES, "end_processes": {"count": float("inf")}})
@example(batch_of(ENTRIES[0], {**FILE, "path": "d", "offset": 2}))
@example(batch_of({**FILE, "path": "\ud800"}))
@example(batch_of({**ENTRIES[3], "target": "\ud800"}))
def test_any_reply_or_notice_of_a_sandbox_is_used_or_ends_the_run(project, replies):
    assert in_time(use_in_every_way(project.store, ScriptedSandbox(replies))) <= SANDBOX_ENDS


@pytest.mark.parametrize("reply", [{}, {"error": "no"}], ids=["empty", "refused"])
def test_any_request_may_get_an_empty_reply_or_be_refused(project, reply):
    for op in REPLIES:
        assert in_time(use_in_every_way(project.store, ScriptedSandbox({**REPLIES, op: reply}))) <= SANDBOX_ENDS, op


FRAMES = [encode({"id": 2**32, "notices": NOTICES}, b"data"), HEADER.pack(100_000, 0) + b"[" * 100_000]
FRAME_PIECES = [b"\xff\xff\xff\xff", b"\0\0\0\0", b"[", b'"', b"null"]


@fuzz(replies_with(lambda _: spliced(FRAMES, FRAME_PIECES)), share=0.5)
def test_any_bytes_on_the_stream_are_survived_or_end_the_run(project, replies):
    assert in_time(use_in_every_way(project.store, ScriptedSandbox(replies))) <= SANDBOX_ENDS


@fuzz(spliced(FRAMES, FRAME_PIECES))
def test_any_bytes_are_a_frame_or_refused(data):
    async def read():
        (reader := asyncio.StreamReader()).feed_data(data)
        reader.feed_eof()
        return await read_frame(reader)

    with contextlib.suppress(ValueError, EOFError):
        message, rest = in_time(read())
        assert (type(message), len(rest)) == (dict, HEADER.unpack_from(data)[1])


@pytest.mark.parametrize("greeting", [b"", b"\0\0", b"cannot exec in a stopped container"])
def test_a_connection_that_fails_in_its_handshake_is_made_again_but_not_for_ever(project, greeting):
    assert in_time(use_in_every_way(project.store, ScriptedSandbox(REPLIES, [greeting] * 2))) == {"DiskLimit"}
    assert in_time(use_in_every_way(project.store, ScriptedSandbox(REPLIES, [greeting] * 99))) == {"SandboxUnavailable"}


def test_a_sandbox_cannot_open_connections_without_end(project):
    flood = {**REPLIES["run"], "notices": [{"kind": "accept", "channel": number} for number in range(5000)]}
    assert in_time(use_in_every_way(project.store, ScriptedSandbox({**REPLIES, "run": flood}))) == {"SandboxLost"}


def test_a_sandbox_that_hangs_with_a_connection_open_can_be_closed(project):
    silent = {**REPLIES, "receive": None, "close": None}

    async def close_it():
        sandbox = sandbox_of(ScriptedSandbox({**silent, "run": {**REPLIES["run"], "notices": NOTICES[-1:]}}), Reader())
        await sandbox.start()
        await sandbox.run("ls", 1)
        await sandbox.set_deadline(1)
        await sandbox.aclose()
        return sandbox.stream.writer

    class Reader(Watcher):
        async def on_proxy_connection(self, channel):
            try:
                await channel.receive()
            finally:
                await channel.close()

    assert in_time(close_it()) is None


@pytest.mark.parametrize("name", ["the same", "x" * 8000], ids=len)
def test_a_sandbox_cannot_list_files_without_end(monkeypatch, name):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 1000)
    monkeypatch.setattr(tree, "MAX_NAME_BYTES", 100_000)
    entries = [{**ENTRIES[0], "path": name}] * (1001 if name == "the same" else 20)
    with pytest.raises(ValueError, match="more than the sandbox can hold"):
        tree.Tree().receive(entries, b"", room=1)
