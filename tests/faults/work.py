"""The work that every Run does. No step of it can be done twice, or by half, without that showing."""

import re

from tests.support.project import manifest
from tests.support.servers import call, shell

EFFECTS, BARRIER = "effects", "barrier"  # in the sandbox's /tmp, which is not copied for the checks
MARK = re.compile(rf"echo (\S+) >> /tmp/{EFFECTS}")
# Its exec waits for the judge in the middle of a command.
POLICY = manifest("Policy", "own", default="allow", rules=[{"name": "r", "decision": "judge", "program": "tac"}])


def marked(mark, command):
    return f"echo {mark} >> /tmp/{EFFECTS}; {command}"


def step(number, middle):
    return marked(f"step-{number}", f"echo a{number} >> log && {middle} && echo b{number} >> log && echo out-{number}")


COMMANDS = [
    step(0, "sleep 0.1"),
    step(1, "sh nested.sh"),
    step(2, "head -c 200000 /dev/zero > large"),
    step(3, "sleep 0.1"),
    step(4, f"mkfifo /tmp/{BARRIER} && read -r _ < /tmp/{BARRIER}"),
]
CALLS = [call("edit_file", path="tally", old=".", new="+."), *map(shell, COMMANDS)]
NEVER = shell(marked("never", "true"))
LOG = "".join(f"a{number}\nb{number}\n" for number in range(len(COMMANDS)))


def outputs(job):
    return {"log": LOG, "large": "\0" * 200_000, "tally": "." if job.is_script else "+."}


def run(job):
    lines = LOG.count("\n") + (job.flaw == "wrong work")
    return manifest(
        "Run",
        job.name,
        **({"script": COMMANDS} if job.is_script else {"task": "Do the steps."}),
        model=job.name,
        policy="own",
        setup=[marked("setup", "true")],
        inputs=[{"content": ".", "to": "tally"}, {"content": "tac /dev/null", "to": "nested.sh"}],
        outputs=list(outputs(job)),
        limits={"checkpoint": "500ms"},
        review={"rounds": 0},
        checks=[
            {"command": marked("in-place", "test -s log"), "inPlace": True},
            {"command": marked("apart", f"test $(wc -l < log) = {lines}")},
        ],
    )


def model(job, url):
    # A reply that is merely slow is asked for again, so the short timeout cannot fail a Run.
    spec = {"baseUrl": f"{url}/v1", "model": job.name, "price": {"input": 1, "output": 1}}
    return manifest("Model", job.name, **spec, timeout="1s", retries=12)
