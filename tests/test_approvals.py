import fcntl
import os
import pty
import termios

from tests.support.project import OPEN
from tests.support.servers import shell, verdict

ASK = {**OPEN, "rules": [{"name": "ask-touch", "decision": "ask", "program": "touch"}]}


def test_approve_and_reject_from_elsewhere(each):
    lines = ["touch a", "touch b", "echo 'touch c' > s; sh s; rm s", "touch d"]
    process = each.start("run", each.manifests(script=lines, policy=ASK, limits={"time": "20s", "commandTime": "1s"}))
    each.wait_for('"approval":1')
    assert each.json("list")[0]["status"]["phase"] == "AwaitingApproval"
    assert "not waiting for that" in each.cli("approve", "job", "--id", 2, code=2).err
    assert each.cli("approve", "job").out == "Approved: touch a\n"
    each.wait_for('"approval":2')
    each.cli("reject", "job", "--comment", "Not b.")
    each.wait_for('"approval":3')
    each.cli("show", "job")  # The command's own second passes meanwhile, and does not count.
    each.cli("approve", "job", "--for-run")
    process.communicate(timeout=60)
    run = each.outcome()
    assert list(run.events("ResultsSaved")[0].changes) == ["a", "c", "d"]
    assert "Not b." in run.outputs[1]
    assert [(answer.approved, answer.scope, "@" in answer.by) for answer in run.events("ApprovalAnswered")] == [
        (True, "once", True),
        (False, "once", True),
        (True, "run", True),
    ]


def test_an_approval_expires_into_a_refusal_and_waiting_costs_no_time(project):
    run = project.script(*["touch a"] * 5, policy={**ASK, "approvalTimeout": "1500ms"}, limits={"time": "4s"})
    assert run.end == "Failed CommandRefused"
    assert "no answer came within 1.5s" in run.outputs[0]
    assert "nobody is answering" in run.outputs[4]
    assert run.processes == []


def answering(approved, scope="once"):
    def answer(controller, entry):
        if type(entry.event).__name__ == "ApprovalRequested":
            controller.store.send(
                entry.run_id, {"approval": entry.event.approval, "approved": approved, "by": "test", "scope": scope}
            )

    return answer


def test_the_judge_can_escalate(project):
    project.model.script(shell("rm -rf a"), judge=[verdict(True, "Unsure.", escalate=True)])
    run = project.run(during=answering(False))
    assert "Unsure." in run.events("ApprovalRequested")[0].reason
    assert project.model.results[0].startswith("Refused: not approved by test")


def test_an_approval_for_the_run_carries_nothing_past_the_judge(project):
    project.model.script(shell("touch a"), shell("touch b; rm -rf a"), judge=[verdict(False)])
    run = project.run(policy={**ASK, "default": "judge"}, during=answering(True, "run"))
    assert run.events("ResultsSaved")[0].changes == {"a": "added"}


def test_a_prompt_on_a_terminal(project):
    ours, theirs = pty.openpty()
    path = project.manifests(script=["touch a # \x1b[2J", "touch b"], policy=ASK)
    terminal = {"stdin": theirs, "stderr": theirs, "start_new_session": True}
    process = project.start("run", path, **terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    for answer in (b"y\n", b"n\n"):
        screen = b""
        while b"Allow it?" not in screen.partition(b"wants to run")[2]:
            screen += os.read(ours, 4096)
        assert b"\x1b[2J" not in screen
        os.write(ours, answer)
    process.communicate(timeout=60)
    os.close(ours)
    os.close(theirs)
    assert project.outcome().events("ResultsSaved")[0].changes == {"a": "added"}


def test_a_question_from_the_background_stops_no_clock(project):
    run = project.script("echo 'touch b' > s; sh s & sleep 0.3", "sleep 600", policy=ASK, limits={"time": "3s"})
    assert run.end == "Stopped TimeLimit"


def test_a_carriage_return_cannot_make_two_commands_look_like_one(served):
    run = served.submit(script=["echo a \\\r\ntac /dev/null"], policy="asks")
    assert "echo a \\\\r\ntac" in served.when(run, approvalsPending=[1])["message"]
