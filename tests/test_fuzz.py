"""All that we parse ourselves gives a clean result or its documented error. FUZZ_EXAMPLES and FUZZ_SEED go further."""

import asyncio
import contextlib
import functools
import gzip
import itertools
import json
import os
import socket

import pytest
from hypothesis import HealthCheck, Phase, example, given, seed, settings
from hypothesis import strategies as st

from orchestrator.agent.work import Work
from orchestrator.errors import Stop
from orchestrator.gate.approvals import Approvals
from orchestrator.gate.gate import Gate
from orchestrator.gate.programs import Analysis
from orchestrator.gate.rules import MAX_COMMAND_BYTES, Policies
from orchestrator.gate.scanner import MAX_PARTS
from orchestrator.llm import client
from orchestrator.llm.chat import ModelError
from orchestrator.llm.conversation import Conversation, Message, Style
from orchestrator.llm.metered import Meter, MeteredChat
from orchestrator.llm.textual import written_calls
from orchestrator.llm.verdict import read_answer
from orchestrator.record.recorder import Recorder
from orchestrator.record.redact import Secrets
from orchestrator.sandbox import tree
from orchestrator.sandbox.backend import Address, Blueprint, Image
from orchestrator.sandbox.egress.destinations import Destinations
from orchestrator.sandbox.egress.proxy import Egress
from orchestrator.sandbox.egress.upstream import Allowance, basic
from orchestrator.sandbox.sandbox import Confinement, Sandbox, Watcher
from orchestrator.sandbox.stream import Channel
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.model import ModelSpec
from orchestrator.spec.policy import Network
from orchestrator.spec.run import Run, RunSpec, SandboxSpec
from orchestrator.supervisor.protocol import HEADER, encode, read_frame
from orchestrator.tools.bench import parse_arguments
from orchestrator.tools.monitor import Monitor, read_script
from orchestrator.tools.shell import ShellArguments
from orchestrator.tools.tool import BadCall
from tests.support.mutations import spliced, spoiled
from tests.support.project import OPEN, manifest
from tests.support.servers import Server, finish

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 150)), int(os.environ.get("FUZZ_SEED", 1))
RUN = Run.model_validate(manifest("Run", "job", task="Do the thing."))
RUN_IDS = map(str, itertools.count())


def fuzz(*strategies, share=1.0):
    phases = [Phase.explicit, Phase.generate]  # Examples are small already, and each one is slow to try again.
    chosen = settings(
        max_examples=max(int(EXAMPLES * share), 1), derandomize=False, phases=phases, suppress_health_check=HealthCheck
    )
    return lambda test: seed(SEED)(chosen(given(*strategies)(test)))


def in_time(work):
    return asyncio.run(asyncio.wait_for(work, 120))


@functools.cache
def default_policy():
    return Policies([Catalog().policy("default")])


@contextlib.contextmanager
def recording(store):
    """All that is recorded meanwhile must be stored, and be readable again."""
    (recorder := Recorder(store, next(RUN_IDS), Secrets())).create(RUN, "")
    yield recorder
    recorder.close()
    recorder.flush(status=True)
    assert len(store.entries(recorder.status.id)) == len(recorder.digests)
    assert store.status(recorder.status.id).usage.tokens == recorder.status.usage.tokens


# What a sandbox sends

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
            while request := (await read_frame(reader))[0]:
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


# Shell text

HUNDRED_WORDS = "{a,b,c,d,e,f,g,h,i,j}" * 2 + " "
FRAGMENTS = [
    *"'\"`\\\n#;&|(){}$<>[]=*!~ \t\r\ud800é",
    *("$(", "${", "$((", "((", "))", "[[ ", " ]]", "<(", "<<E\n", "\nE\n", "<<<", ">&", "2>", "$'", "a=", "a=(", "f() "),
    *("if ", "then ", "fi", "for a in ", "for ((", "do ", "done", "case a in ", ";;", "esac", "while ", "a", "1", "../"),
    *("eval ", "sh -c ", "env ", "xargs -I ", "timeout ", "find -exec ", "sed ", "s/a/b/", "git -c ", "cd ", "python -m"),
    *("{a,b,c,d,e,f,g,h,i,j}", HUNDRED_WORDS, "ls ", "-", "--"),
]  # fmt: skip
SHELL = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=12).map("".join)


def assert_decided(text):
    verdicts, commands = default_policy().explain("shell", {"command": text})
    assert {verdict.decision for verdict in verdicts} <= {"allow", "judge", "ask", "deny"}
    assert verdicts
    # Wrappers repeat the words of the command that they run.
    assert sum(len(command.words) for command in commands) <= 20 * MAX_PARTS


@fuzz(SHELL, share=3)
def test_any_shell_text_is_decided(text):
    assert_decided(text)


@fuzz(SHELL, SHELL, SHELL, SHELL, st.sampled_from([39, 41, 2000, MAX_COMMAND_BYTES]), share=0.3)
@example("ls ", HUNDRED_WORDS, "", "", MAX_COMMAND_BYTES)
@example("", "(", "", "", MAX_COMMAND_BYTES)
@example("", f"eval 'ls {HUNDRED_WORDS * 90}';", "", "", MAX_COMMAND_BYTES)
def test_shell_text_of_any_size_and_depth_is_decided(start, opening, middle, closing, times):
    times = min(times, (MAX_COMMAND_BYTES - 1000) // max(len((opening + closing).encode(errors="replace")), 1))
    assert_decided(start + opening * times + middle + closing * times)


@pytest.mark.parametrize("text", [HUNDRED_WORDS * 200, f'"{"``" * 20_000}"', f"$(({'(1)+' * 20_000}1))"], ids=len)
def test_text_with_too_many_parts_is_unclear(text):
    assert Analysis().add_script(f"ls {text}").unclear == ["what more than 10,000 words do"]


# Requests to the proxy, and the answers to them

LOGIN = b"Proxy-Authorization: " + basic("task", "token") + b"\r\n"
REQUESTS = [
    b"GET http://HOST/a?b HTTP/1.1\r\nHost: a\r\n" + LOGIN + b"\r\n",
    b"HEAD http://HOST/keyed/a HTTP/1.0\r\n" + LOGIN + b"\r\n",
    b"POST http://HOST/keyed/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n" + LOGIN + b"\r\n1\r\na\r\n0\r\nA: b\r\n\r\n",
    b"PUT http://HOST HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nExpect: 100-continue\r\nUpgrade: a\r\n" + LOGIN + b"\r\nab",
    b"CONNECT HOST HTTP/1.1\r\nHost: a\r\n" + LOGIN + b"\r\nGET / HTTP/1.1\r\n\r\n",
]  # fmt: skip
RESPONSES = [
    b"HTTP/1.1 200 OK\r\nContent-Length: 12\r\nEcho: the-real-key\r\n\r\nthe-real-key",
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nthe-\r\n8\r\nreal-key\r\n0\r\n\r\n",
    b"HTTP/1.1 101 Switching\r\nUpgrade: a\r\n\r\n",
    b"HTTP/1.0 304 Same\r\nContent-Encoding: gzip\r\n\r\n",
]
HTTP_PIECES = [*(bytes([byte]) for byte in b"\r\n\0 :/@[]#%?.\xff"), b"\r\n", b"9" * 30, b"a" * 70_000, b"Content-Length: 1\r\n"]  # fmt: skip


class Client(Channel):
    """It stays until it has an answer, unless its request is not whole."""

    def __init__(self, request):
        self.unsent, self.answer, self.is_closed = [request], b"", False

    async def receive(self):
        if not self.unsent:
            await asyncio.sleep(0.02)
        return self.unsent.pop() if self.unsent else b""

    async def send(self, data):
        self.answer += data

    async def close(self):
        self.is_closed = True


async def through_the_proxy(store, request, response):
    def upstream(reader, writer):
        writer.write(response)
        writer.write_eof()
        writers.append(writer)

    async def resolve(host, *_, **__):
        assert host == "127.0.0.1"  # before anything could be looked up or dialled
        return [(0, 0, 0, "", (host, 0))]

    writers, allowed, asyncio.get_running_loop().getaddrinfo = [], set(), resolve
    async with await asyncio.start_server(upstream, "127.0.0.1") as server:
        host = f"127.0.0.1:{(port := server.sockets[0].getsockname()[1])}"
        credential = {"upstream": f"http://{host}/keyed", "secret": {"env": "KEY"}}
        destinations = Destinations([Network(allow=[host], credentials=[credential])])

        def report(host, port_tried, is_allowed, *_):
            assert not is_allowed or (host, port_tried) == ("127.0.0.1", port)
            allowed.add(is_allowed)

        with recording(store) as recorder:
            (egress := Egress(destinations, Allowance(2**20), recorder, report)).token = "token"
            await egress.serve(client := Client(request.replace(b"HOST", host.encode())))
        for writer in writers:
            writer.close()
    assert client.is_closed
    assert True in allowed or not writers, "a connection was made and not reported"
    assert client.answer[:9] in (b"", b"HTTP/1.1 ")
    return client.answer


@fuzz(spliced(REQUESTS, HTTP_PIECES))
def test_any_request_to_the_proxy_is_carried_or_refused(project, monkeypatch, request_bytes):
    monkeypatch.setenv("KEY", "the-real-key")
    answer = in_time(through_the_proxy(project.store, request_bytes, b"HTTP/1.1 204 Fine\r\n\r\n"))
    assert answer[9:12] in (b"", b"200", b"204", b"400", b"403", b"407", b"502")


@fuzz(st.sampled_from(REQUESTS[1:3]), spliced(RESPONSES, HTTP_PIECES))
def test_any_answer_to_the_proxy_is_carried_without_the_key_or_refused(project, monkeypatch, request_bytes, response):
    monkeypatch.setenv("KEY", "the-real-key")
    assert b"the-real-key" not in in_time(through_the_proxy(project.store, request_bytes, response))


# What a model replies

CALL = {
    "index": 0,
    "id": "c",
    "function": {"name": "shell", "arguments": '{"command": "ls"}'},
    "extra_content": {"a": 1},
}
USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "prompt_tokens_details": {"cached_tokens": 2}}
CHUNKS = [
    {"id": "r", "choices": [{"delta": {"content": [{"text": "a"}], "reasoning": "b", "tool_calls": [CALL]}}]},
    {"choices": [{"delta": {"content": "c", "tool_calls": [CALL]}, "finish_reason": "stop"}], "usage": USAGE},
]
WHOLE = {"choices": [{"message": {"content": "a", "tool_calls": [CALL]}, "finish_reason": "stop"}], "usage": USAGE}
TOOLS = [ShellArguments.definition()]


def http(body, status=200, kind="text/event-stream", more=""):
    return f"HTTP/1.1 {status} A\r\nConnection: close\r\nContent-Type: {kind}\r\n{more}\r\n".encode() + body


def streamed(chunks):
    return http("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode())


def with_calls(*calls):
    return streamed([{"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]}])


@pytest.fixture
def endpoint(project):
    """`ask` gives the reply or the ModelError for these bytes, having recorded and used it as a Run would."""

    def respond(request):
        request.close_connection = True
        request.wfile.writelines(pieces)

    async def complete():
        conversation = Conversation(TOOLS)
        (ready := asyncio.Future()).set_result(live)
        with recording(project.store) as recorder:
            try:
                reply = await MeteredChat(spec, lambda: ready, Meter(recorder.emit, lambda _: None)).complete(
                    conversation, "agent"
                )
            except ModelError as error:
                return error
        conversation.add(Message("assistant", reply.text, reply=reply))
        for is_native in (True, False):
            json.loads(b"{%s}" % conversation.fields(Style(is_native, True)), parse_constant=pytest.fail)
        return reply

    def ask(*response):
        pieces[:] = response
        return runner.run(asyncio.wait_for(complete(), 120))

    pieces = []
    with Server(respond) as server, asyncio.Runner() as runner:
        spec = ModelSpec(base_url=server.url, model="m", retries=0, price={"input": 1, "output": 1})
        live = client.LiveModel(spec, None, {})
        yield ask
        runner.run(live.close())


ERRORS = [
    http(b'{"error": {"message": "no", "code": "a"}}', 429, "application/json", "Retry-After: 1.5\r\n"),
    http(b"no", 503, "text/plain; charset=utf-16", "Retry-After: Wed, 21 Oct 2026 07:28:00 GMT\r\n"),
    http(gzip.compress(b"data: {}\n\n", mtime=0), more="Content-Encoding: gzip\r\n"),
    http(b"", 307, more="Location: /\r\n"),
]


@fuzz(
    spoiled(CHUNKS).map(streamed)
    | spoiled(WHOLE).map(lambda whole: http(json.dumps(whole).encode(), kind="application/json"))
    | spliced([streamed(CHUNKS), *ERRORS], [*HTTP_PIECES, b"[" * 5000, b"\n\n", b"data: "]),
    share=2,
)
@example(streamed([{**CHUNKS[1], "usage": {"prompt_tokens": 2**63}}]))
@example(streamed([{**CHUNKS[1], "usage": {"prompt_tokens": 1, "total_tokens": 10**400}}]))
@example(with_calls({**CALL, "extra_content": json.loads("[" * 400 + "]" * 400)}))
@example(with_calls({**CALL, "extra_content": float("nan")}))
@example(http(b"", 429, more=f"Retry-After: 1 Jan {'9' * 30} 00:00\r\n"))
def test_any_response_is_a_reply_or_a_model_error(endpoint, response):
    if not isinstance(reply := endpoint(response), ModelError):
        assert len({call.id for call in reply.calls} - {""}) == len(reply.calls)
        assert 0 <= reply.usage.cached_tokens <= reply.usage.input_tokens


@pytest.mark.parametrize(
    "response",
    [
        [http(b"data: "), *[b"a" * 2**20] * 3],
        [http(b""), *[b"data: {}\n\n" + b": keep-alive\n" * 80_000] * 3],
        [http(b"", kind="application/json"), *[b" " * 2**20] * 3],
        [http(b"", status=500), *[b" " * 2**20] * 3],
        [http(gzip.compress(b" " * 3 * 2**20), more="Content-Encoding: gzip\r\n")],
        [with_calls(*({"index": index} for index in range(2000)))],
    ],
    ids=["line", "stream", "body", "error", "compressed", "calls"],
)
def test_a_response_cannot_go_on_without_end(endpoint, monkeypatch, response):
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 2**20)
    assert "more than" in str(endpoint(*response))


def test_each_call_gets_an_id_of_its_own_that_the_record_keeps(endpoint):
    ids = ["call00001", "", "call00001", "\ud800", "\udfff", "fine"]
    reply = endpoint(with_calls(*({**CALL, "index": index, "id": id} for index, id in enumerate(ids))))
    assert [call.id for call in reply.calls] == [*(f"call0000{number}" for number in range(1, 6)), "fine"]


def test_a_call_cannot_take_the_id_of_a_check_and_answer_for_it(project):
    stolen = with_calls({**CALL, "id": "check-1"})

    def respond(request):
        request.close_connection = True
        request.wfile.write(stolen)

    project.model.script(respond, finish())
    run = project.run(policy=OPEN, checks=[{"command": "false", "inPlace": True}], review={"rounds": 0})
    assert run.end == "Failed CheckFailed"


WORDS = [*'{}[]",:\\ \n\ud800', '{"name": "shell", "arguments": ', '{"command": "ls"}', '{"tool": ', '{"approve": true', '"reason": ', "null", "1e999", "9" * 5000, "[" * 2000, "<think>", "</think>", "<tool_call>", "```json", "<function=shell>", "<parameter=command>", "</parameter>", "</function>"]  # fmt: skip


@fuzz(st.lists(st.sampled_from(WORDS), max_size=10).map("".join), st.sampled_from([1, 1, 1, 100]), share=2)
def test_any_text_of_a_model_is_read_as_calls_a_verdict_and_arguments_or_is_not(text, times):
    prose, calls = written_calls(text := text * times, TOOLS)
    assert text.startswith(prose)
    assert all(call.name == "shell" for call in calls)
    assert not (answer := read_answer(text)) or not answer.approve or '"approve": true' in text
    with contextlib.suppress(BadCall):
        assert isinstance(ShellArguments.checked(parse_arguments(text))["command"], str)
