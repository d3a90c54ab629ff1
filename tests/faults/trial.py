"""Takes one batch through its faults, and resumes what is interrupted, as an operator would."""

import asyncio
import contextlib
import subprocess
import tempfile
import time

from orchestrator.controller.owners import sweep
from orchestrator.errors import Stop
from orchestrator.record.events import Entry
from orchestrator.record.recorder import patiently
from orchestrator.sandbox.choose import choose_backend
from tests.faults import invariants, work
from tests.faults.sandboxes import Sandboxes

GIVE_UP_SECONDS = 240
PROGRESS = {"RunCreated", "RunPinned", "SandboxStarted", "CallDecided", "ToolReturned", "CheckRan", "Reviewed"}


class Controller:
    """An `orchestrator run` or `resume`."""

    was_killed = met_an_outage = has_begun = False

    def __init__(self, project, *arguments):
        self.output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = project.start(*arguments, "--quiet", stdout=self.output, stderr=subprocess.STDOUT)

    @property
    def is_alive(self):
        return self.process.poll() is None

    @property
    def printed(self):
        self.output.seek(0)
        return self.output.read()

    def kill(self):
        if self.is_alive:
            self.was_killed = True
            self.process.kill()
            self.process.wait()
        return self.was_killed


class Course:
    """How one Run goes."""

    sandboxes = None
    is_released = False

    def __init__(self, job, controller):
        self.job, self.controllers = job, [controller]
        self.entries, self.waiting, self.met = [], list(job.faults), set()
        self.sandboxes_sought = 0

    def __repr__(self):
        printed = [controller.printed for controller in self.controllers]
        return "\n".join([f"{self.job} met {self.met}", *(f"{e.seq} {e.event!r:.330}" for e in self.entries), *printed])

    @property
    def id(self):
        return self.entries[0].run_id

    @property
    def progress(self):
        return len(self.events(*PROGRESS))

    @property
    def has_ended(self):
        return bool(self.events("RunEnded"))

    def events(self, *kinds):
        return [entry.event for entry in self.entries if type(entry.event).__name__ in kinds]


class Trial:
    def __init__(self, batch, project, outages, out):
        self.batch, self.project, self.outages, self.out = batch, project, outages, out
        self.store, self.cursor = project.store, 0
        self.outage_ends, self.dealt = {}, []
        models = [work.model(job, project.model.url) for job in batch.jobs]
        path = project.save("batch.yaml", *map(work.run, batch.jobs), *models, work.POLICY)
        first = Controller(project, "run", path, "--out", out, "--label", f"batch={batch.name}")
        self.courses = {job.name: Course(job, first) for job in batch.jobs}
        self.by_id = {}

    def run(self):
        give_up = time.monotonic() + GIVE_UP_SECONDS
        while busy := [c for c in self.courses.values() if not c.has_ended or c.controllers[-1].is_alive]:
            assert time.monotonic() < give_up, f"it never ended: {busy[0]}"
            time.sleep(0.025)
            self.end_outages(before=time.monotonic())
            # In this order, since an effect follows its event, and a process's last event precedes its exit.
            orphans = [course for course in busy if not course.controllers[-1].is_alive]
            effects = {course: course.sandboxes.effects() for course in busy if course.sandboxes}
            with contextlib.suppress(Stop):  # The record is down.
                self.read_record()
                for course, marks in effects.items():
                    invariants.all_is_recorded(course, marks)
                for course in orphans:
                    self.resume(course)
            if len(self.by_id) == len(self.courses):
                for course in busy:
                    self.attend(course)
        self.end_outages(before=float("inf"))
        asyncio.run(self.sweep())

    async def sweep(self):
        """As any later command does."""
        await patiently(self.read_record)
        await asyncio.to_thread(sweep, self.store)

    def read_record(self):
        while (batch := self.store.feed(self.cursor, selector=f"batch={self.batch.name}"))[0]:
            lines, self.cursor = batch
            for entry in map(Entry.parse, lines):
                if entry.seq == 1:
                    course = self.by_id[entry.run_id] = self.courses[entry.event.manifest["metadata"]["name"]]
                    course.sandboxes = Sandboxes(self.batch.backend, entry.run_id)
                (course := self.by_id[entry.run_id]).entries.append(entry)
                course.controllers[-1].has_begun |= type(entry.event).__name__ in ("RunCreated", "Resumed")

    def resume(self, course):
        if not course.has_ended:
            last = course.controllers[-1]
            assert last.was_killed or last.met_an_outage, f"its controller left it for no reason: {course}"
            course.controllers.append(Controller(self.project, "resume", course.id))

    def attend(self, course):
        controller = course.controllers[-1]
        if self.outage_ends:
            controller.met_an_outage = True
            course.met |= self.outage_ends.keys()
        if course.sandboxes_sought < (started := len(course.events("SandboxStarted"))):
            course.sandboxes_sought = started
            course.sandboxes.supervisors()
        # The last step waits for the faults that are due, so that no Run outruns them.
        if not (due := [fault for fault in course.waiting if fault.moment <= course.progress]):
            course.is_released = course.is_released or course.sandboxes.lift_barrier()
        elif self.strike(due[0], course, controller):
            course.waiting.remove(due[0])
            course.met.add(due[0].kind)
            self.dealt.append(due[0].kind)

    def strike(self, fault, course, controller):
        """False if there is nothing to strike just now."""
        match fault.kind:
            case "kill controller":
                return controller.has_begun and controller.is_alive and controller.kill()
            case "kill sandbox":
                return course.sandboxes.kill_one(fault.choice)
            case "drop stream":
                return controller.is_alive and course.sandboxes.drop_streams(controller.process.pid)
        if fault.kind in self.outage_ends:
            return False
        for other in self.courses.values():
            other.controllers[-1].met_an_outage = True
            other.met |= set() if other.has_ended else {fault.kind}
        self.outages[fault.kind].begin(fault.choice)
        self.outage_ends[fault.kind] = time.monotonic() + fault.seconds
        return True

    def end_outages(self, before):
        for kind in [kind for kind, end in self.outage_ends.items() if end < before]:
            del self.outage_ends[kind]
            self.outages[kind].end()

    def close(self):
        """Clears up what a failed trial leaves."""

        async def remove_sandboxes():
            await (await choose_backend(self.batch.backend)).sweep(self.by_id)

        for course in self.courses.values():
            course.controllers[-1].kill()
        for course in self.by_id.values():
            course.sandboxes.close()
        self.end_outages(before=float("inf"))
        asyncio.run(remove_sandboxes())
