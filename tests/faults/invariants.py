"""What must hold of every Run, whatever it has met."""

import json
from collections import Counter
from pathlib import Path

from orchestrator.record.audit import Signer, verify_lines
from orchestrator.record.events import digest
from orchestrator.record.status import Status
from orchestrator.spec.data import sha256
from tests.faults import plan, work

# The only faults that a Run need not survive, and how it may then end.
EXCUSES = {
    "kill sandbox": {"Error SandboxLost", "Error SandboxUnavailable"},
    "fill volume": {"Error RecordUnavailable", "Error ResultsNotSaved"},
}
IN_EVERY_SANDBOX = {"setup", "apart"}  # A copy for the checks is made anew after a resume.


def end_of(course):
    [ended] = course.events("RunEnded")
    return f"{ended.phase} {ended.reason}".removesuffix(" Completed")


def all_is_recorded(course, effects):
    allowed = [event.arguments.get("command", "") for event in course.events("CallDecided") if event.allowed]
    decided = Counter(mark for command in allowed for mark in work.MARK.findall(command))
    unrecorded = Counter(mark for marks in effects for mark in set(marks)) - decided
    assert not unrecorded, f"ran unrecorded: {unrecorded} in {course}"


def nothing_ran_twice(course):
    effects = course.sandboxes.effects()
    once = [mark for marks in effects for mark in marks if mark not in IN_EVERY_SANDBOX]
    assert all(len(set(marks)) == len(marks) for marks in [once, *effects]), f"ran twice: {effects} in {course}"
    assert "never" not in once, f"a call from a broken reply ran: {course}"


def the_phase_is_true(course):
    end, deserved = end_of(course), plan.ENDS[course.job.flaw]
    excused = {end for kind in course.met for end in EXCUSES.get(kind, ())}
    assert end in {deserved, *excused}, f"untrue phase {end}: {course}"
    assert {pins.backend for pins in course.events("RunPinned")} <= {course.sandboxes.backend}, f"it moved: {course}"
    if end != deserved:
        return
    folder = Path(course.events("ResultsSaved")[-1].folder)
    saved = {path.name: path.read_text() for path in folder.glob("outputs/*")}
    assert saved == work.outputs(course.job), f"untrue outputs: {course}"
    told = [event.output for event in course.events("ToolReturned") if event.output.startswith("out-")]
    assert told == [f"out-{number}\n" for number in range(len(work.COMMANDS))], f"untrue results of calls: {course}"
    assert any("step-4" in marks for marks in course.sandboxes.effects()), f"the work was never seen: {course}"


def the_record_verifies(course, store):
    lines, status = store.lines(course.id), Status.new(course.id)
    assert verify_lines(course.id, lines, store.seal(course.id), Signer(store.folder).public) == len(course.entries)
    links = [(fields["seq"], fields["previous"]) for fields in map(json.loads, lines)]
    assert links == list(enumerate([None, *map(digest, lines[:-1])], 1)), f"a broken chain: {course}"
    for entry in course.entries:
        status.apply(entry)
    assert store.status(course.id) == status, f"the status is not that of the events: {course}"
    for saved in course.events("ResultsSaved")[-1:] * (status.reason != "ResultsNotSaved"):
        files = [path for path in Path(saved.folder).rglob("*") if path.is_file()]
        found = {str(path.relative_to(saved.folder)): sha256(path.read_bytes()) for path in files}
        assert found == saved.digests, f"the results are not those on the record: {course}"


def nothing_is_left(course, store):
    sandboxes = course.sandboxes
    left = [*sandboxes.containers(), *sandboxes.processes(), *sandboxes.cgroups()]
    assert not left, f"left behind: {left} by {course}"
    assert store.handle(course.id) is None, f"left behind: the secrets of {course}"


def no_files_are_left(trial, scratch):
    named = {Path(saved.folder) for course in trial.courses.values() for saved in course.events("ResultsSaved")}
    left = {*trial.out.glob("*"), *scratch.iterdir(), *trial.store.folder.glob("owners/*")} - named
    assert not left, f"left behind: {left}"


def controllers_spoke_truly(trial):
    for controller in {controller for course in trial.courses.values() for controller in course.controllers}:
        assert "Traceback" not in controller.printed, controller.printed
        if not (controller.was_killed or controller.met_an_outage):
            own = [course for course in trial.courses.values() if controller in course.controllers]
            expected = max(trial.store.status(course.id).exit_code for course in own)
            assert controller.process.returncode == expected, controller.printed
