"""A model that leads each Run through its work, with bad replies where the plan has them."""

import json
import random
import select

from tests.faults import work
from tests.support.servers import Model, call, finish, status, verdict


def stall(beginning):
    def respond(request):
        request.close_connection = True
        beginning(request)
        while not select.select([request.connection], [], [], 0.2)[0]:  # until the client hangs up
            if beginning is half_a_call:
                request.wfile.write(b": keep-alive\n\n")

    return respond


def half_a_call(request):
    request.start_stream()
    request.event({"tool_calls": [{"index": 0, "function": {**work.NEVER, "arguments": work.NEVER["arguments"][:-2]}}]})


def call_without_an_end(request):
    request.start_stream()
    request.event({"tool_calls": [{"index": 0, "function": work.NEVER}]})


def raw(data):
    def respond(request):
        request.close_connection = True
        request.wfile.write(data)

    return respond


STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
BAD_REPLIES = {
    "stall": [stall(lambda _: None), stall(half_a_call)],
    "cut off": [
        half_a_call,
        call_without_an_end,
        raw(b""),
        raw(STREAM + b"Transfer-Encoding: chunked\r\n\r\nff\r\nda"),
    ],
    "rate limit": [status(429, Retry_After="0.2"), status(429), status(503, Retry_After="0")],
    "nonsense": [
        raw(b"\x00\xff\xfe not HTTP\r\n\r\n"),
        raw(STREAM + b"\r\ndata: {\xff\n\n"),
        raw(STREAM + b'\r\ndata: {"choices": [{"delta": {"content": 7, "tool_calls": "x"}}]}\n\n'),
        lambda request: request.reply("<html>Sign in</html>", Content_Type="text/html"),
        "Colourless green ideas \ud800 \0 sleep furiously.",
        call("no_such_tool"),
        {**work.NEVER, "arguments": work.NEVER["arguments"][:-2]},
    ],
}


class FaultyModel(Model):
    """It goes by the history in each request, as a model does, so a request that is made again gets the same answer."""

    def __init__(self, batch):
        super().__init__()
        self.jobs = {job.name: job for job in batch.jobs}
        self.left = {(job.name, place): list(kinds) for job in batch.jobs for place, kinds in job.model_faults.items()}
        self.seed, self.dealt = batch.name, []

    def respond(self, request):
        body = json.loads(request.body)
        job, role = self.jobs[body["model"]], self.role_of(body["messages"])
        made = [c["function"] for message in body["messages"] for c in message.get("tool_calls", ())]
        done = sum(planned in made for planned in work.CALLS)
        place = done if role == "agent" else role
        if job.flaw == "model stays down" and place == len(work.CALLS):
            reply = status(429, Retry_After="0")
        elif job.flaw == "judge stays senseless" and place == "resultJudge":
            reply = "Approve? Perhaps."
        elif kinds := self.left.get((job.name, place)):
            self.dealt.append(f"model: {(kind := kinds.pop())}")
            reply = random.Random(f"{self.seed} {job.name} {place}").choice(BAD_REPLIES[kind])
        else:
            reply = [*work.CALLS, finish()][done] if role == "agent" else verdict(True)
        self.send(request, reply, self.usage)
