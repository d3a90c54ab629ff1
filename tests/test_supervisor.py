import ast
import random
import socket
import subprocess
import sys

import pytest

from orchestrator.sandbox.backend import supervisor_sources
from orchestrator.supervisor import loop
from orchestrator.supervisor.streams import READ_AHEAD, Stream
from tests.support.project import ROOT


def test_it_has_no_assignment_in_an_index_which_python_3_9_refuses_and_the_linter_lets_pass():
    nodes = [
        node for source in supervisor_sources().values() for node in ast.walk(ast.parse(source, feature_version=(3, 9)))
    ]
    assert [ast.unparse(n) for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.slice, ast.NamedExpr)] == []


def test_it_serves_without_the_modules_that_are_slow_to_load():
    program = (
        f"import sys; sys.path.append({str(ROOT / 'orchestrator')!r}); import supervisor.server; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-ISc", program], text=True).split())
    assert "supervisor.task" in loaded
    assert not loaded & {"asyncio", "typing", "logging", "subprocess", "threading", "inspect"}


def outcome(work):
    task, patience = loop.Task(work), loop.sleep(20)
    while not (task.is_set or patience.is_set):
        loop.turn()
    assert task.is_set
    if task.error:
        raise task.error
    return task.result


@pytest.fixture
def ends():
    streams = [Stream.of(end) for end in socket.socketpair()]
    yield streams
    for stream in streams:
        stream.close()
    loop.sleep(0)
    loop.turn()
    loop.timers.clear()
    assert not loop.watched


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_delivers_all_that_was_written_before_it_closed_however_that_is_cut(ends, seed):
    chance, (ours, theirs) = random.Random(seed), ends
    pieces = [chance.randbytes(chance.choice([0, 1, 9, 70_000, 3 * READ_AHEAD])) for _ in range(8)]

    async def write():
        for piece in pieces:
            ours.write(piece)
            if chance.random() < 0.3:
                await ours.drained
        ours.close()

    async def read():
        got = []
        while piece := await theirs.read(size := chance.choice([5000, 2 * READ_AHEAD]), chance.choice([1, size])):
            got.append(piece)
        return b"".join(got)

    loop.Task(write())
    assert outcome(read()) == b"".join(pieces)


def test_a_stream_that_nobody_reads_holds_its_writer_back_until_it_is_closed(ends):
    ours, theirs = ends

    async def flood():
        ours.write(bytes(20 * READ_AHEAD))
        await loop.sleep(0.2)
        held = len(theirs.received), ours.drained.is_set
        theirs.close()
        await ours.drained
        return held

    taken, was_drained = outcome(flood())
    assert READ_AHEAD <= taken < 2 * READ_AHEAD
    assert (was_drained, ours.is_broken) == (False, True)


def test_half_a_message_is_an_error_for_all_who_wait_for_it(ends):
    ours, theirs = ends
    reading = loop.Task(theirs.readexactly(4))
    ours.write(b"ab")
    ours.close()

    async def wait():
        await reading

    for _ in range(2):
        with pytest.raises(EOFError):
            outcome(wait())


def test_a_timer_that_is_due_does_not_fire_once_cancelled_and_one_that_fails_stops_no_other(ends):
    fired = []
    loop.Timer(0, lambda: 1 / 0)
    loop.Timer(0, lambda: cancelled.cancel())
    cancelled = loop.Timer(0, lambda: fired.append("cancelled"))
    loop.Timer(0, lambda: fired.append("due"))
    loop.Timer(10**12, lambda: fired.append("early"))
    loop.turn()
    assert fired == ["due"]
