"""The commands by name. A command's module is loaded only when it is called."""

import importlib
import sys

from cyclopts import App, CycloptsError, Parameter

from orchestrator.errors import EXIT_CODES, INVALID_INPUT_EXIT_CODE, InvalidInput, Phase, Stop
from orchestrator.locations import version
from orchestrator.text import inert

COMMANDS = {
    "run": ("run:run", "Run the Runs in manifest files, or one task."),
    "list": ("runs:list_runs", "List Runs, newest first."),
    "show": ("show:show", "Show a Run's timeline, processes, files and hosts."),
    "logs": ("runs:logs", "Print a Run's calls with their output."),
    "cancel": ("runs:cancel", "Stop a Run, keeping its work."),
    "resume": ("run:resume", "Go on with a Run whose process was killed."),
    "download": ("run:download", "Copy a Run's results into a new folder."),
    "approve": ("runs:approve", "Let a waiting call run."),
    "reject": ("runs:reject", "Refuse a waiting call."),
    "events": ("audit:events", "Print or forward the record, for a SIEM."),
    "export": ("audit:export", "Write a Run's signed record and results to a bundle, or as ATIF."),
    "verify": ("audit:verify", "Check a bundle or a stored Run against its signature."),
    "key": ("audit:key", "Print the public key that verifies the records."),
    "prune": ("prune:prune", "Delete old Runs from the record, and caches that are of no more use."),
    "diff": ("costs:diff", "Show how two Runs differ, and where they part."),
    "eval": ("evaluate:evaluate", "Measure solve rate and cost per solved task, or a judge."),
    "cost": ("costs:cost", "Show the cost per solved task of past Runs."),
    "rework": ("costs:rework", "Record what a person spent on a Run's result."),
    "validate": ("setup:validate", "Check manifests without running anything."),
    "init": ("setup:init", "Write a Run manifest to start from."),
    "doctor": ("doctor:doctor", "Test this machine's backends and settings."),
    "image": ("setup:image", "Build the sandbox images."),
    "skill": ("skill:app", "List, check and pack skills."),
    "serve": ("serve:serve", "Serve the HTTP API and the web console."),
    "mcp": ("mcp:mcp", "Offer a gated sandbox to another agent, over MCP."),
    "policy": ("policy:app", "Explain, print and try out policies."),
}


def application() -> App:
    about = "Run untrusted agent tasks in sandboxes, behind a policy, with a verified result and a full record."
    app = App(
        "orchestrator",
        help=about,
        version=version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for order, (name, (target, summary)) in enumerate(COMMANDS.items()):
        app.command(f"orchestrator.cli.{target}", name=name, help=summary, sort_key=order)
    return app


def load(arguments: list[str]) -> None:
    if arguments and arguments[0] in COMMANDS:
        importlib.import_module(f"orchestrator.cli.{COMMANDS[arguments[0]][0].partition(':')[0]}")


def complain(message: str) -> None:
    print(f"orchestrator: {inert(message)}", file=sys.stderr)


def dispatch(arguments: list[str]) -> int:
    try:
        return application()(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        complain(f"{error} See --help.")
        return INVALID_INPUT_EXIT_CODE
    except Stop as stop:
        complain(stop.message)
        return (
            INVALID_INPUT_EXIT_CODE
            if isinstance(stop, InvalidInput)
            else EXIT_CODES.get(stop.phase, EXIT_CODES[Phase.Error])
        )
    except BrokenPipeError:
        return 0
