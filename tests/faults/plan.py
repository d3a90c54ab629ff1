"""What a seed stands for: batches of Runs, and the faults that each Run is to meet."""

import itertools
import random
from dataclasses import dataclass, field

BATCH_SIZE = 5
SETTINGS = [("local", "sqlite"), ("docker", "postgres"), ("docker", "sqlite"), ("local", "postgres")]
MODEL_FAULTS = ("stall", "cut off", "rate limit", "nonsense")
# What a Run would come to without faults from outside, by its flaw.
ENDS = {
    None: "Succeeded",
    "wrong work": "Failed CheckFailed",
    "model stays down": "Error ModelUnavailable",
    "judge stays senseless": "Error JudgeUnavailable",
}
STEPS = 5
AT_THE_END = 23  # about how far `Course.progress` comes


@dataclass
class Fault:
    kind: str
    moment: int
    """It falls due once its Run has come this far."""
    seconds: float
    """How long an outage lasts."""
    choice: float


@dataclass
class Job:
    name: str
    is_script: bool
    flaw: str | None = None
    faults: list[Fault] = field(default_factory=list)
    model_faults: dict = field(default_factory=dict)
    """For a step's number or a judge's role: the kinds of bad reply that come before the good one."""


@dataclass
class Batch:
    name: str
    backend: str
    database: str
    jobs: list[Job]

    @property
    def kinds(self):
        return {fault.kind for job in self.jobs for fault in job.faults}


def deck(dice, cards):
    """Every card comes up before any comes again, so that a few Runs already meet each kind."""
    while True:
        yield from dice.sample(cards, len(cards))


def batches(seed, runs):
    dice = random.Random(seed)
    flaws = deck(dice, [*ENDS, *[None] * 9])
    own_faults = deck(dice, [["kill sandbox"], ["drop stream"], ["drop stream"] * 3, [], []])
    model_faults, kills = deck(dice, MODEL_FAULTS), deck(dice, [0, 1, 2, 3])

    def fault(kind):
        return Fault(kind, dice.randint(1, AT_THE_END), dice.uniform(0.1, 2), dice.random())

    def job(name):
        flaw = next(flaws)
        made = Job(name, flaw in (None, "wrong work") and dice.random() < 0.3, flaw, list(map(fault, next(own_faults))))
        for place in dice.sample([*range(STEPS), "commandJudge", "resultJudge"], 0 if made.is_script else 2):
            made.model_faults[place] = [next(model_faults)]
        return made

    for number, (backend, database) in zip(range(-(-runs // BATCH_SIZE)), itertools.cycle(SETTINGS)):
        jobs = [job(f"run-{index}") for index in range(runs)[number * BATCH_SIZE :][:BATCH_SIZE]]
        shared = ["kill controller"] * next(kills)
        shared += ["restart database"] * dice.randint(1, 2) * (database == "postgres")
        shared += ["fill volume"] * (dice.random() < (0.7 if database == "sqlite" else 0.4))
        for kind in shared:
            dice.choice(jobs).faults.append(fault(kind))
        yield Batch(f"seed{seed}-batch{number}", backend, database, jobs)
