"""Requests to the proxy, and the answers to them."""

import asyncio

from hypothesis import strategies as st

from orchestrator.sandbox.egress.destinations import Destinations
from orchestrator.sandbox.egress.proxy import Egress
from orchestrator.sandbox.egress.upstream import Allowance
from orchestrator.sandbox.stream import Channel
from orchestrator.spec.connection import basic
from orchestrator.spec.policy import Network
from tests.fuzz.common import HTTP_PIECES, fuzz, in_time, recording
from tests.support.mutations import spliced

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
