import base64
import contextlib
import io
import socket
import subprocess
import threading
import zipfile
from urllib.parse import urlsplit

import pytest
import trustme

from tests.support.project import OPEN
from tests.support.servers import Server

CURL = {"programs": ["curl", "python3", "pip", "git"]}


def network(**settings):
    return {**OPEN, "network": settings}


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.path = str(tmp_path / "ca.pem")
    return authority


def wheel():
    info = "canary-1.0.dist-info"
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("canary.py", "print('installed')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: canary\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return content.getvalue()


def index(request):
    if request.path.endswith(".whl"):
        return request.reply(wheel())
    return request.reply('<a href="/canary-1.0-py3-none-any.whl">canary</a>', Content_Type="text/html")


def test_there_is_no_egress_by_default(each, web):
    run = each.script(f"curl -s --noproxy '' {web.url}", f"curl -sp --noproxy '' {web.url}", tools=CURL)
    assert not web.seen
    assert all(
        f"refused a connection to 127.0.0.1:{web.port}: the policy's network.allow" in out for out in run.outputs
    )


def test_only_the_listed_host_and_port_open(each, web):
    with Server() as other:
        run = each.script(
            f"curl -s -H 'Host: other' -d sent '{web.url}/a?b=c'",
            f"curl -s {other.url}",
            f"curl -s -o /dev/null -w '%{{http_code}}' -x 127.0.0.1:${{HTTP_PROXY##*:}} {web.url}",
            policy=network(allow=[f"127.0.0.1:{web.port}"]),
            tools=CURL,
        )
    [request] = web.seen
    assert (request.path, request.body, request.headers["Host"]) == ("/a?b=c", b"sent", f"127.0.0.1:{web.port}")
    assert "Proxy-Authorization" not in request.headers
    assert not other.seen
    assert run.outputs[0] == "hello from the host"
    assert run.outputs[2].startswith("407")
    assert [(event.allowed, event.request) for event in run.events("ConnectionTried")][:2] == [
        (True, "POST /a"),
        (False, "GET /"),
    ]
    assert run.events("ConnectionClosed")[0].received > len("hello from the host")


def test_pip_installs_over_tls_in_setup_and_the_host_then_closes(each, authority):
    with Server(index, authority.issue_cert("localhost")) as server:
        run = each.script(
            "python3 -c 'import canary'",
            f"curl -s --cacert ca.pem {server.url}/late",
            setup=[f"pip install -q --cert ca.pem --index-url {server.url}/simple canary"],
            policy=network(setup=[f"localhost:{server.port}"]),
            inputs=[{"from": authority.path}],
            tools=CURL,
            checks=[{"command": "python3 -c 'import canary'"}],
        )
    assert run.outputs[1] == "installed\n"
    assert "refused a connection" in run.outputs[2]
    assert "/late" not in [request.path for request in server.seen]
    assert run.events("CheckRan")[0].passed


def test_a_tunnel_that_setup_left_open_closes_too(project, web):
    project.write("hold.py", f"""
import base64, os, socket, time, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
login = base64.b64encode(f"task:{{proxy.password}}".encode())
tunnel = socket.create_connection((proxy.hostname, proxy.port))
tunnel.sendall(b"CONNECT 127.0.0.1:{web.port} HTTP/1.1\\r\\nHost: x\\r\\nProxy-Authorization: Basic %s\\r\\n\\r\\n" % login)
open("opened", "wb", 0).write(tunnel.recv(12))
while not os.path.exists("go"): time.sleep(0.01)
tunnel.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
""")  # fmt: skip
    run = project.script(
        "touch go; sleep 0.5; cat opened",
        setup=["python3 hold.py & until [ -s opened ]; do sleep 0.02; done"],
        policy=network(setup=[f"127.0.0.1:{web.port}"]),
        inputs=[{"from": "hold.py"}],
    )
    assert run.outputs[1] == "HTTP/1.1 200"
    assert not web.seen


def test_git_clones_through_the_proxy(each):
    source = each.write("source/file", "cloned").parent
    subprocess.run(
        "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm a && git update-server-info",
        shell=True,
        cwd=source,
        check=True,
    )

    def files(request):
        path = source / ".git" / urlsplit(request.path).path.lstrip("/")
        request.reply(*((path.read_bytes(),) if path.is_file() else ("", 404)))

    with Server(files) as server:
        run = each.script(
            f"git clone -q {server.url} copy && cat copy/file", policy=network(allow=[f"127.0.0.1:{server.port}"])
        )
    assert run.outputs == ["cloned"]


def test_a_name_that_leads_to_loopback_is_refused_unless_the_address_is_named(project, web):
    line, anywhere = f"curl -s --noproxy '' localhost:{web.port}", [f"*:{web.port}"]
    assert "which is not public" in project.script(line, policy=network(allow=anywhere), tools=CURL).outputs[0]
    assert not web.seen
    named = network(allow=anywhere, addresses=["127.0.0.0/8", "::1"])
    assert project.script(line, policy=named, tools=CURL).outputs == ["hello from the host"]


def test_a_name_is_resolved_once(project, web, monkeypatch):
    real, asked = socket.getaddrinfo, []
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **more: asked.append(host) or real(host, *rest, **more)
    )
    project.script(*[f"curl -s localhost:{web.port}"] * 3, policy=network(allow=[f"localhost:{web.port}"]), tools=CURL)
    assert (asked.count("localhost"), len(web.seen)) == (1, 3)


def test_bytes_are_capped(each):
    with Server(lambda request: request.reply(b"x" * 3_000_000)) as server:
        policy = network(allow=[f"127.0.0.1:{server.port}"], maxBytes="4M")
        run = each.script(*[f"curl -sf {server.url} | wc -c"] * 3, policy=policy, tools=CURL)
    assert run.outputs[0] == "3000000\n"
    assert int(run.outputs[1].split()[0]) < 1_000_000
    assert all("used up network.maxBytes" in output for output in run.outputs[1:])
    assert len(server.seen) == 2


def test_the_task_uses_an_api_without_ever_holding_its_key(each, authority, monkeypatch):
    monkeypatch.setenv("API_KEY", "canary-0123456789")

    def echo(request):
        request.reply(request.headers["Authorization"], X_Echo=request.headers["Authorization"])

    with Server(echo, authority.issue_cert("localhost")) as server:
        credential = {
            "upstream": f"{server.url}/v1",
            "secret": {"env": "API_KEY"},
            "urlEnv": "API",
            "tls": {"caFile": authority.path},
        }
        run = each.script(
            "curl -si -H 'Authorization: mine' $API/items > answer; env >> answer",
            "curl -s --path-as-is $API/../admin; curl -s ${API}x; curl -s --path-as-is $API/%2e%2e/admin",
            f"curl -sk {server.url}/v1/tunnelled",
            policy=network(credentials=[credential]),
            tools=CURL,
            outputs=["answer"],
        )
    assert [(r.path, r.headers.get_all("Authorization")) for r in server.seen] == [
        ("/v1/items", ["Bearer canary-0123456789"])
    ]
    assert run.text("outputs/answer").count("Bearer " + "*" * 17) == 2
    assert "canary-" not in run.text("outputs/answer") + run.record


def company_proxy(request):
    if request.command != "CONNECT":
        return request.reply(f"proxied {request.path}")
    with socket.create_connection(("127.0.0.1", int(request.path.split(":")[1]))) as upstream:
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

        def copy(source, target):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    target.sendall(data)

        threading.Thread(target=copy, args=(upstream, request.connection), daemon=True).start()
        return copy(request.connection, upstream)


def test_traffic_goes_on_through_a_company_proxy(project, web, monkeypatch):
    with Server(company_proxy) as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:canary-password@127.0.0.1:{proxy.port}")
        run = project.script(
            f"curl -s {web.url}/a",
            f"curl -sp {web.url}/b",
            "env",
            policy=network(allow=[f"127.0.0.1:{web.port}"]),
            tools=CURL,
        )
    assert run.outputs[:2] == [f"proxied {web.url}/a", "hello from the host"]
    assert {r.headers["Proxy-Authorization"] for r in proxy.seen} == {
        "Basic " + base64.b64encode(b"me:canary-password").decode()
    }
    assert f":{proxy.port}" not in run.outputs[2]
