"""What a model replies."""

import asyncio
import contextlib
import gzip
import json

import pytest
from hypothesis import example
from hypothesis import strategies as st

from orchestrator.llm import client
from orchestrator.llm.chat import ModelError
from orchestrator.llm.conversation import Conversation, Message, Style
from orchestrator.llm.metered import Meter, MeteredChat
from orchestrator.llm.reply import EventStream
from orchestrator.llm.textual import written_calls
from orchestrator.llm.verdict import read_answer
from orchestrator.spec.model import ModelSpec
from orchestrator.tools.bench import parse_arguments
from orchestrator.tools.shell import ShellArguments
from orchestrator.tools.tool import BadCall
from tests.fuzz.common import HTTP_PIECES, fuzz, recording
from tests.support.mutations import spliced, spoiled
from tests.support.project import OPEN
from tests.support.servers import Server, finish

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


@fuzz(
    st.lists(st.lists(st.sampled_from([b"{}", b"a: b", "é\u2028".encode()]), min_size=1, max_size=3), max_size=4),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.integers(1, 40),
)
def test_events_are_the_same_wherever_their_bytes_are_cut(events, end, size):
    sent = b"".join(end.join([b": hm", b"event: a", *(b"data: " + line for line in lines), end]) for lines in events)
    stream = EventStream()
    found = [data for at in range(0, len(sent), size) for data in stream.feed(sent[at : at + size])]
    assert [[line.strip() for line in data.splitlines()] for data in found] == events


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
