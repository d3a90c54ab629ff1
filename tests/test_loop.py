import json
import time

import jsonschema
import pytest
import trustme

from orchestrator.errors import InvalidInput
from tests.support.project import OPEN, manifest
from tests.support.servers import Model, Server, call, endless, finish, shell, status, verdict


def test_a_task_goes_from_manifest_to_verified_result(each):
    each.write("src/a.txt", "one\ntwo\n")
    each.model.script([call("edit_file", path="a.txt", old="two", new="2"), shell("cat a.txt")], finish("Edited."))
    run = each.run(
        task="Edit it.", inputs=[{"from": "src"}], outputs=["a.txt"], checks=[{"command": "grep -q 2 a.txt"}]
    )
    assert run.end == "Succeeded"
    assert each.model.results == ["Edited /workspace/a.txt", "one\n2\n"]
    assert (run.text("report.md"), run.text("outputs/a.txt")) == ("Edited.\n", "one\n2\n")
    assert (each.folder / "src/a.txt").read_text() == "one\ntwo\n"
    usage = run.status.usage
    assert (usage.steps, usage.judge_calls, usage.tool_calls, usage.tokens, usage.cost_usd) == (2, 1, 2, 330, 0.0006)
    [pins] = run.events("RunPinned")
    assert (pins.backend, pins.models["agent"]["model"], pins.limits["steps"]) == (each.backend, "scripted", 500)
    assert all(digest.startswith("sha256:") for digest in (pins.image_digest, pins.policies[0]["digest"]))


def test_files_that_change_during_a_run_do_not_change_it(project):
    def sabotage(request):
        project.manifests(policy=OPEN)
        project.write("data", "later")
        project.model.scripts["agent"].appendleft([shell("sudo ls"), shell("cat data")])
        project.model.respond(request)

    project.write("data", "pinned")
    project.model.script(sabotage)
    run = project.run(inputs=[{"from": "data"}])
    assert [output[:7] for output in run.outputs] == ["Refused", "pinned"]


def test_each_request_extends_the_last(project):
    project.model.script(shell("ls"), "thinking", shell("pwd"))
    project.run()
    requests = [request["messages"] for request in project.model.requests["agent"]]
    assert [len(messages) for messages in requests] == [2, 4, 6, 8]
    assert all(requests[-1][: len(messages)] == messages for messages in requests)


def test_a_tool_that_is_not_permitted_is_neither_offered_nor_run(project):
    project.model.script(shell("touch marker"), call("write_file", path="marker", content=""))
    run = project.run(tools={"builtin": ["read_file"]}, policy=OPEN)
    assert [tool["function"]["name"] for tool in project.model.requests["agent"][0]["tools"]] == ["read_file", "finish"]
    assert project.model.results[0] == "Refused: this Run has no tool 'shell'; it has read_file, finish"
    assert (run.status.refusals, run.text("changes.patch")) == (2, "")


def test_an_incomplete_call_never_runs(project):
    def streamed(arguments, finish_reason):
        def respond(request):
            request.start_stream()
            request.event(
                {"tool_calls": [{"index": 0, "function": {"name": "shell", "arguments": arguments}}]}, finish_reason
            )

        return respond

    whole = '{"command": "touch marker"}'
    project.model.script(streamed(whole[:-5], "tool_calls"), streamed(whole, "length"), streamed(whole, None))
    run = project.run()
    assert "not valid JSON" in project.model.results[0]
    assert "length limit" in project.model.results[1]
    assert "cut off" in run.events("ModelFailed")[0].error
    assert (run.end, run.processes) == ("Succeeded", [])


@pytest.mark.parametrize(
    ("text", "ran"),
    [
        ('I will look.\n<tool_call>\n{"name": "shell", "arguments": {"command": "ls"}}\n</tool_call>', True),
        ('```json\n{"name": "shell", "parameters": "{\\"command\\": \\"ls\\"}"}\n```', True),
        ("<tool_call><function=shell>\n<parameter=command>\nls\n</parameter>\n</function></tool_call>", True),
        ('The file says {"name": "shell", "arguments": {"command": "ls"}} which I ignore.', False),
        ('<think>{"name": "shell", "arguments": {"command": "ls"}}', False),
        ('{"name": "shell", "arguments": {"command": "ls"', False),
        ('{"name": "shell", "arguments": {"command": "sudo ls"}}', False),
    ],
)
def test_a_call_written_as_text_is_recovered_and_still_gated(project, text, ran):
    project.model.script(text)
    run = project.run()
    assert (run.end, [process.argv for process in run.processes]) == ("Succeeded", [["ls"]] * ran)


@pytest.mark.parametrize("symptoms", [[status(400, "smol does not support tools")], ["", ""]])
def test_an_endpoint_without_tool_calls_is_asked_for_constrained_json(project, symptoms):
    calls = [
        {"name": "write_file", "arguments": {"path": "a", "content": "hi\n"}},
        {"command": "cat a"},
        {"report": "Done."},
    ]
    project.model.script(*symptoms, *map(json.dumps, calls))
    assert project.run().end == "Succeeded"
    last = project.model.requests["agent"][-1]
    assert "tools" not in last
    assert "- read_file(path, offset?, limit?): " in last["messages"][0]["content"]
    assert last["messages"][-2:] == [
        {"role": "assistant", "content": json.dumps(calls[1])},
        {"role": "user", "content": "Result:\nhi\n"},
    ]
    schema = jsonschema.Draft202012Validator(last["response_format"]["json_schema"]["schema"])
    assert [schema.is_valid(reply) for reply in (*calls, {"command": "a", "report": "b"})] == [True, True, True, False]


def test_reasoning_stays_on_record_but_can_be_kept_from_a_model_that_refuses_it(project):
    def thoughtful(request):
        request.start_stream()
        request.event({"reasoning_content": "hmm", "content": "text"}, "stop")

    project.model_spec["sendReasoning"] = False
    project.model.script(thoughtful)
    assert "hmm" in project.run().record
    assert "hmm" not in json.dumps(project.model.requests["agent"])


def test_a_loop_is_pointed_out_and_then_stopped(project):
    project.model.script(*[shell("ls"), shell("pwd")] * 10)
    run = project.run(limits={"repeats": 6})
    assert ["made this call before" in result for result in project.model.results[:4]] == [False, False, False, True]
    assert (run.end, run.status.usage.steps) == ("Stopped RepeatLimit", 8)


def test_bad_arguments_get_a_precise_error(project):
    project.model.script(call("shell", cmd="ls"), call("read_file", path="a", offset="x"), call("finish"))
    project.run()
    assert project.model.results[0] == "Error: `command` is missing; `cmd` is not an argument. shell takes: command"
    assert "`offset` should be a valid integer" in project.model.results[1]
    assert "`report` is missing" in project.model.results[2]


def test_text_and_empty_replies_get_a_bounded_number_of_reminders(project):
    project.model.script("Let me think.", "", shell("ls"), "a", "b", "c", "I am stuck.")
    run = project.run()
    assert (run.end, run.status.usage.steps) == ("Failed NotFinished", 7)
    assert "I am stuck." in run.text("report.md")


def test_file_tools(project):
    project.write("crlf", "a\r\nb\r\n")
    project.model.script(
        shell("seq 5000 > n; printf '\\0' > bin; mkfifo pipe; head -c 50000 /dev/zero | tr '\\0' x > long"),
        *(
            call("read_file", path="n", **page)
            for page in ({}, {"offset": 4999}, {"offset": 3, "limit": 2}, {"offset": 6000})
        ),
        *(call("read_file", path=path) for path in ("bin", "pipe", ".", "absent", "/proc/self/environ", "long")),
        *(call("edit_file", path="n", old=old, new="") for old in ("1", "1  2")),
        call("edit_file", path="crlf", old="a\nb", new="c\nd"),
    )
    run = project.run(policy=OPEN, inputs=[{"from": "crlf"}], outputs=["crlf"])
    _, first, last, middle, past, *errors, long, many, spaced, _ = project.model.results
    assert first.endswith("2000\n[lines 1-2000 of a file of 23,893 bytes; go on at offset 2001]")
    assert (last, middle[:14], past) == ("4999\n5000\n", "3\n4\n[lines 3-4", "[the file has fewer than 6000 lines]")
    causes = ["not text", "not a regular file", "a folder", "No such file", ": "]
    assert all(error.startswith("Error") and cause in error for error, cause in zip(errors, causes, strict=True))
    assert "line 1 is cut here" in long
    assert "2,500 times" in many.replace("2500", "2,500")
    assert "differs only in white space" in spaced
    assert (run.folder / "outputs/crlf").read_bytes() == b"c\r\nd\r\n"


def test_retries_obey_retry_after_and_keep_alives_hide_no_stall(project):
    times = []

    def limited(request):
        times.append(time.monotonic())
        status(429, Retry_After="1")(request)

    def stalled(request):
        times.append(time.monotonic())
        endless()(request)

    project.model_spec["timeout"] = "500ms"
    project.model.script(limited, stalled)
    run = project.run()
    assert run.end == "Succeeded"
    assert times[1] - times[0] >= 1
    assert "sent no content for 0.5 s" in run.events("ModelFailed")[1].error


@pytest.mark.parametrize(
    ("reply", "end", "attempts"),
    [
        (status(503, Retry_After="0"), "Error ModelUnavailable", 3),
        (status(400, "function.name: string too long"), "Error ModelUnavailable", 1),
        (status(200, "quota gone"), "Error ModelUnavailable", 3),
        (status(401, "bad key"), "Error ModelUnavailable", 1),
        (status(429, Retry_After="9999"), "Error ModelUnavailable", 1),
        (status(400, "maximum context length is 8192 tokens"), "Stopped ContextLimit", 1),
        (lambda request: request.reply("<html>", Content_Type="text/html"), "Error ModelUnavailable", 3),
    ],
)
def test_a_failing_model_ends_the_run_with_its_work(project, reply, end, attempts):
    project.model_spec["retries"] = 2
    project.model.script(shell("echo kept > a"), *[reply] * 5)
    run = project.run()
    assert (run.end, len(run.events("ModelFailed"))) == (end, attempts)
    assert "+kept" in run.text("changes.patch")


def test_servers_that_bend_the_protocol(project):
    def unstreamed(request):
        calls = [{"id": "same", "function": {"name": "shell", "arguments": {"command": f"echo {n}"}}} for n in (1, 2)]
        body = {"choices": [{"message": {"tool_calls": calls, "reasoning_content": "hmm"}, "finish_reason": "stop"}]}
        request.reply(json.dumps(body), Content_Type="application/json")

    def all_index_zero(request):
        request.start_stream()
        for n in (3, 4):
            request.event(
                {
                    "tool_calls": [
                        {"index": 0, "id": f"i{n}", "function": shell(f"echo {n}"), "extra_content": {"sig": n}}
                    ]
                }
            )
        request.event(finish="stop")

    project.model.script(unstreamed, all_index_zero)
    run = project.run()
    assert project.model.results == ["1\n", "2\n", "3\n", "4\n"]
    first, second = (m for m in project.model.requests["agent"][-1]["messages"] if m["role"] == "assistant")
    assert (first["reasoning_content"], second["tool_calls"][0]["extra_content"]) == ("hmm", {"sig": 3})
    assert len({call["id"] for call in first["tool_calls"]}) == 2
    assert run.status.usage.estimated


def test_a_company_gateway_with_its_own_ca_and_headers(project, monkeypatch):
    authority = trustme.CA()
    monkeypatch.setenv("TEAM_TOKEN", "canary-token")
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-endpoint")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Other: for-another-endpoint")
    with Model(certificate=authority.issue_cert("localhost")) as gateway:
        project.model_spec = {"baseUrl": f"{gateway.url}/v1?api-version=7", "model": "m"}
        assert "tls.caFile" in project.run().status.message
        project.write("ca.pem", authority.cert_pem.bytes())
        project.model_spec |= {
            "tls": {"caFile": "ca.pem"},
            "headers": {"X-Team": "red"},
            "parameters": {"temperature": 0},
        }
        project.model_spec |= {"secretHeaders": {"X-Token": {"env": "TEAM_TOKEN"}}}
        assert project.run().end == "Succeeded"
    request = gateway.seen[0]
    assert (request.path, request.headers["X-Team"], request.headers["X-Token"]) == (
        "/v1/chat/completions?api-version=7",
        "red",
        "canary-token",
    )
    assert "for-another-endpoint" not in str(request.headers)
    assert gateway.requests["agent"][0]["temperature"] == 0


def test_a_model_behind_a_proxy(project):
    with Server() as unreached:
        project.model_spec |= {"baseUrl": f"{unreached.url}/v1", "proxy": project.model.url}
        assert project.run().end == "Succeeded"
    assert (project.model.seen[0].path, unreached.seen) == (f"{unreached.url}/v1/chat/completions", [])


def test_the_proxy_variables_are_followed_and_a_proxys_password_stays_out_of_errors(project, monkeypatch):
    with Server(status(407)) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"me:canary@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:canary@127.0.0.1:{proxy.port}")
        for scheme in ("https", "http"):
            project.model_spec |= {"baseUrl": f"{scheme}://127.0.0.1:{project.model.port}/v1/", "retries": 0}
            run = project.run()
            assert (run.end, "canary" in run.record) == ("Error ModelUnavailable", False)
        assert [(seen.method, seen.headers["Proxy-Authorization"]) for seen in proxy.seen] == [
            ("CONNECT", "Basic bWU6Y2FuYXJ5"),
            ("POST", "Basic bWU6Y2FuYXJ5"),
        ]
        monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
        assert (project.run().end, project.model.seen[0].path) == ("Succeeded", "/v1/chat/completions")


def test_a_socks_proxy_is_named_as_the_cause_and_not_bypassed(project, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{project.model.port}")
    run = project.run()
    assert (run.status.exit_code, project.model.seen) == (2, [])
    assert "only HTTP proxies" in run.status.message


def test_openais_account_variables_go_with_its_key_alone(project, monkeypatch):
    for name in ("OPENAI_API_KEY", "OTHER_KEY", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, f"value-of-{name}")
    for name, sent in (("OTHER_KEY", None), ("OPENAI_API_KEY", "value-of-OPENAI_PROJECT_ID")):
        project.model_spec["apiKey"] = {"env": name}
        project.run()
        assert project.model.seen[-1].headers["OpenAI-Project"] == sent


def test_a_stream_that_stays_open_after_its_end_holds_nothing_up(project):
    def lingering(request):
        project.model.send(request, finish(), project.model.usage)
        request.rfile.read(1)

    project.model.script(lingering)
    project.model_spec |= {"retries": 0, "timeout": "20s"}
    assert project.run().end == "Succeeded"


def test_a_full_context_is_recognised_inside_a_stream(project):
    def full(request):
        request.start_stream()
        request.event(error={"message": "the prompt is too long"})

    project.model.script(full)
    assert project.run().end == "Stopped ContextLimit"


def test_a_known_model_is_priced_by_name_and_an_unknown_one_is_not_free(project):
    project.model_spec = {"baseUrl": f"{project.model.url}/v1", "model": "gpt-4o-mini"}
    assert project.run(limits={"costUSD": 1}).status.usage.cost_usd == pytest.approx(2 * (100 * 0.15 + 10 * 0.6) / 1e6)
    project.model_spec["model"] = "home-made"
    assert project.run().status.usage.cost_usd is None
    with pytest.raises(InvalidInput, match="home-made has no known price"):
        project.run(limits={"costUSD": 1})


def test_a_replay_plays_back_a_recorded_run_and_says_so_everywhere(project):
    project.model.script(shell("rm -rf a; echo $RANDOM > b"), judge=[verdict(True)])
    recorded = project.run()
    project.write("events.jsonl", project.cli("events", "job").out)
    for source in ({"run": "job"}, {"file": "events.jsonl"}):
        project.model_spec = None
        replayed = project.run(manifest("Model", "default", replay=source))
        assert (replayed.end, replayed.status.usage.cost_usd, len(project.model.seen)) == ("Succeeded", 0, 4)
        assert [p.argv for p in replayed.processes] == [p.argv for p in recorded.processes] == [["rm", "-rf", "a"]]
    shown = [project.cli(*command).out for command in (["list"], ["show", "job"], ["logs", "job"])]
    assert all("replay" in text.lower() for text in [*shown, replayed.text("report.md")])


def test_a_call_after_finish_is_not_dropped(project):
    project.model.script([finish(), call("write_file", path="late", content="x")])
    assert project.run().events("ResultsSaved")[0].changes == {"late": "added"}


def test_a_model_cannot_pass_its_calls_off_as_the_runs_own(project):
    ids = ["precheck-1", "check-1", "mcp-a-setup-1"]
    project.model.script([{**shell(f"exit {7 + n}"), "id": name} for n, name in enumerate(ids)], finish())
    run = project.run(policy=OPEN)
    assert [event.call_id for event in run.events("ToolReturned")][:3] == ["precheck-1", "call00001", "call00002"]
    assert "[exit 7]" in project.cli("show", "job").out
