"""Servers on loopback: a scripted model, an OTLP receiver, and a plain web server."""

import contextlib
import json
import ssl
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=self.body)
        )
        with contextlib.suppress(OSError):
            self.server.respond(self)

    do_GET = do_POST = do_CONNECT = serve

    def reply(self, body=b"", status=200, **headers):
        body = body if isinstance(body, bytes) else body.encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def start_stream(self):
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")

    def event(self, delta=None, finish=None, **fields):
        chunk = {"id": "reply-1", "choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}], **fields}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, respond=None, certificate=None, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.seen, self.port = [], self.server_port
        self.url = f"http://{host}:{self.port}"
        if respond:
            self.respond = respond
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self.socket, self.url = context.wrap_socket(self.socket, server_side=True), f"https://localhost:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def respond(self, request):
        request.reply("hello from the host")

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def call(name, /, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def shell(command):
    return call("shell", command=command)


def finish(report="Done."):
    return call("finish", report=report)


def verdict(approve, reason="Looks right.", **more):
    return json.dumps({"reason": reason, "approve": approve, **more})


def status(code, message="no", **headers):
    body = json.dumps({"error": {"message": message}})
    return lambda request: request.reply(body, code, Content_Type="application/json", **headers)


def endless(delta=None, pause=0.02):
    """Streams for ever: `delta` again and again, or only keep-alives."""

    def respond(request):
        request.start_stream()
        for _ in range(3000):
            request.event(delta)
            request.wfile.write(b": keep-alive\n\n")
            time.sleep(pause)

    return respond


class Model(Server):
    """Each role answers from its own script. A reply is text, a call, a list of calls, or a function of the request."""

    def __init__(self, **options):
        super().__init__(**options)
        self.scripts = {"agent": deque(), "commandJudge": deque(), "resultJudge": deque(), "journal": deque()}
        self.window = None
        self.requests = {role: [] for role in self.scripts}
        self.usage = {"prompt_tokens": 100, "completion_tokens": 10}  # None: by the request's size

    def script(self, *replies, judge=(), review=()):
        for role, script in zip(self.scripts, (replies, judge, review), strict=False):
            self.scripts[role].extend(script)

    @property
    def results(self):
        """What the agent was told of each call, by its last request."""
        return [message["content"] for message in self.requests["agent"][-1]["messages"] if message["role"] == "tool"]

    def next_reply(self, role, messages):
        fallback = {"agent": finish(), "journal": "My note."}.get(role, verdict(True))
        return self.scripts[role].popleft() if self.scripts[role] else fallback

    def role_of(self, messages):
        judges = {"You review": "resultJudge", "You decide": "commandJudge"}
        asks_for_note = messages[-1]["content"].startswith("Your context is nearly full")
        return judges.get(messages[0]["content"][:10], "journal" if asks_for_note else "agent")

    def respond(self, request):
        body = json.loads(request.body)
        role = self.role_of(body["messages"])
        usage = self.usage or {"prompt_tokens": len(request.body) // 4, "completion_tokens": 10}
        if self.window and usage["prompt_tokens"] > self.window:
            return status(400, f"This model's maximum context length is {self.window} tokens")(request)
        self.requests[role].append(body)
        return self.send(request, self.next_reply(role, body["messages"]), usage)

    def send(self, request, reply, usage):
        if callable(reply):
            return reply(request)
        request.start_stream()
        if isinstance(reply, str):
            request.event({"content": reply[:5]})
            request.event({"content": reply[5:]}, "stop")
        else:
            for index, function in enumerate(reply if isinstance(reply, list) else [reply]):
                first = {"name": function["name"], "arguments": function["arguments"][:7]}
                request.event(
                    {
                        "tool_calls": [
                            {"index": index, "id": function.get("id", f"c{len(self.seen)}-{index}"), "function": first}
                        ]
                    }
                )
                request.event({"tool_calls": [{"index": index, "function": {"arguments": function["arguments"][7:]}}]})
            request.event(finish="tool_calls")
        request.event(choices=[], usage=usage)
        return request.wfile.write(b"data: [DONE]\n\n")


class Collector(Server):
    is_down = False

    def respond(self, request):
        if self.is_down:
            self.seen.pop()
        request.reply(status=400 if self.is_down else 200)

    def decoded(self, signal, kind):
        return [kind.FromString(request.body) for request in self.seen if request.path == f"/v1/{signal}"]

    @property
    def spans(self):
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

        batches = self.decoded("traces", ExportTraceServiceRequest)
        return [span for b in batches for r in b.resource_spans for s in r.scope_spans for span in s.spans]

    @property
    def metrics(self):
        from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

        batches = self.decoded("metrics", ExportMetricsServiceRequest)
        return {m.name: m for b in batches for r in b.resource_metrics for s in r.scope_metrics for m in s.metrics}

    @property
    def logs(self):
        from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

        batches = self.decoded("logs", ExportLogsServiceRequest)
        return [log for b in batches for r in b.resource_logs for s in r.scope_logs for log in s.log_records]
