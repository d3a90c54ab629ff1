"""The eval command."""

import json
import re
from pathlib import Path

from orchestrator.cli.common import (
    AsJson,
    BackendOption,
    CeilingFile,
    Namespace,
    Positive,
    ServerUrl,
    open_desk,
    open_store,
    print_json,
    print_table,
    say,
    wait_for,
    warn,
)
from orchestrator.cli.progress import Progress
from orchestrator.cli.supervise import supervise
from orchestrator.controller.models import Models
from orchestrator.controller.plan import NO_MODEL
from orchestrator.desk.launch import Here, launcher
from orchestrator.desk.timeline import headline
from orchestrator.errors import EXIT_CODES, InvalidInput, Phase, Stop
from orchestrator.evaluate import figures, judges, suite
from orchestrator.evaluate.page import page
from orchestrator.gate.rules import Policies
from orchestrator.llm.metered import Meter, MeteredChat
from orchestrator.locations import bundled, home
from orchestrator.record.redact import Secrets
from orchestrator.record.status import StoredRun
from orchestrator.record.store import Store
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.data import Json
from orchestrator.spec.run import Run


def evaluate(
    *paths: Path,
    variants: Path | None = None,
    repeat: Positive = 1,
    parallel: Positive = 4,
    name: str | None = None,
    model: str | None = None,
    judge: str | None = None,
    judge_set: Path | None = None,
    backend: BackendOption = "auto",
    out: Path = Path("results"),
    ceiling: CeilingFile = None,
    server: ServerUrl = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> int:
    """Measure the solve rate and cost per solved task of variants, or a judge's error rates. Run it again to resume.

    Parameters
    ----------
    paths: Run manifests or Harbor tasks, folders of them, and files with the Models and Policies that they name.
    variants: A YAML file that maps each variant's name to the Run fields that it sets.
    repeat: Attempts at each task.
    parallel: How many Runs, or questions to a judge, go at once.
    name: The evaluation's name; a new one starts afresh. Default: that of the first path.
    model: The model's name at the default endpoint.
    judge: Measure this Model as a judge, in place of running tasks.
    judge_set: Labelled cases for --judge. Default: the bundled, model-labelled set.
    out: The reports go to a folder eval-NAME in here.
    """
    manifests, harbor = suite.discover(list(paths))
    catalog = Catalog(manifests, model)
    is_about_judge = bool(judge or judge_set)
    name = re.sub(
        r"[^-\w.]+",
        "-",
        name or (f"judge-{judge or 'default'}" if is_about_judge else paths[0].resolve().stem if paths else ""),
    )
    if not is_about_judge and not harbor and not catalog.own(Run):
        raise InvalidInput("there is no task to evaluate; give Run manifests or Harbor tasks, or --judge MODEL")
    try:
        (folder := out / f"eval-{name}").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot write results to {out}: {error.strerror}") from None
    if is_about_judge:
        cases = judges.read_cases(judge_set or bundled("judge-sets") / "default.jsonl")
        report = wait_for(measure_judge(catalog, judge or "default", cases, open_store(), folder, parallel))
        return report_judge({**report, "labels": str(judge_set or "the bundled, model-labelled set")}, folder, as_json)

    if server and harbor:
        raise InvalidInput("Harbor tasks build their images on this machine, and so cannot go to a server")
    varied = suite.read_variants(variants)
    tasks = [*map(suite.Task, catalog.own(Run)), *(wait_for(suite.harbor_task(task, warn)) for task in harbor)]
    starter, desk = (
        launcher(server, catalog, ceiling, namespace, folder / "runs", warn, backend, parallel),
        open_desk(server),
    )
    starter.kept_out += [str(out.resolve()), str(home().resolve())]
    if isinstance(starter, Here):
        starter.narrowing = {task.run.manifest.name: task.narrowing for task in tasks if task.narrowing}
    trials = list(suite.trials(name, tasks, varied, repeat, starter.digests, starter.kept_out))
    past = suite.by_trial(desk.runs(selector := f"eval={name},trial", tenant=namespace))
    runs = [trial.run for trial in trials if not suite.is_settled(past.get(trial.key, []))]
    warn(f"{len(runs)} of {len(trials)} trials to run")
    progress = Progress(is_batch=True, quiet=True)

    def on_end(run: StoredRun) -> None:
        status = run.status
        about = f"{'solved  ' if status.solved else 'unsolved'} {run.labels['variant']}"
        progress.print(f"{about} {headline(run.name, status)}" + f": {status.message}" * (status.phase is Phase.Error))

    ends = supervise(starter.launch(runs), progress, on_end) if runs else []
    for end in ends:  # On a cluster, one that was deleted while it waited is in no list.
        past.setdefault(end.labels["trial"], []).append(end)
    report_trials(name, trials, past | suite.by_trial(desk.runs(selector, tenant=namespace)), folder, as_json)
    return max((EXIT_CODES[end.status.phase] for end in ends if not suite.is_settled([end])), default=0)


def report_trials(
    name: str, trials: list[suite.Trial], past: dict[str, list[StoredRun]], folder: Path, as_json: bool
) -> None:
    by_variant: dict[str, dict[str, list[list[StoredRun]]]] = {}
    for trial in trials:
        by_variant.setdefault(trial.variant, {}).setdefault(trial.run.manifest.name, []).append(past[trial.key])
    results, cells, details = [], dict[str, dict[str, str]](), []
    for variant, tasks in by_variant.items():
        results.append(figures.figures(variant, [runs for attempts in tasks.values() for runs in attempts], len(tasks)))
        for task, attempts in tasks.items():
            solved = figures.figures(task, attempts, 1).solved
            reasons = sorted({runs[-1].status.reason for runs in attempts} - {"Completed"})
            cells.setdefault(task, {})[variant] = " ".join([f"{solved}/{len(attempts)}", *reasons])
            last = [runs[-1].status.dump(include={"id", "phase", "reason", "solved", "reward"}) for runs in attempts]
            details.append({"task": task, "variant": variant, "solved": solved, "runs": last})
    report = {"name": name, "variants": [found.model_dump(mode="json") for found in results], "tasks": details}
    (folder / "report.json").write_text(json.dumps(report, indent=2))
    (folder / "report.html").write_text(page(name, results, cells), encoding="utf-8")
    if as_json:
        return print_json(report)
    print_table(["VARIANT", *figures.HEADING], figures.rows(results))
    return say(f"Reports: {folder}/report.html and report.json", "dim")


async def measure_judge(
    catalog: Catalog, name: str, cases: list[judges.Case], store: Store, folder: Path, parallel: int
) -> Json:
    if not (model := catalog.model(name)):
        raise InvalidInput(f"no model is configured; {NO_MODEL}")
    spec, secrets, models = model.manifest.spec, Secrets(), Models(store)
    chat = MeteredChat(spec, models.opener(spec, secrets), Meter(emit=lambda _: None, check_spending=lambda _: None))
    try:
        answers = await judges.judge_cases(
            cases, chat, Policies([catalog.policy("default")]), folder / "answers.jsonl", parallel, warn
        )
    except Stop as stop:
        raise Stop(stop.reason, secrets.redact(stop.message)) from None
    finally:
        await models.close()
    return {"model": spec.model or "replay", "rates": judges.error_rates(answers), "answers": answers}


def report_judge(report: Json, folder: Path, as_json: bool) -> int:
    (folder / "report.json").write_text(json.dumps(report, indent=2))
    if as_json:
        print_json(report)
        return 0

    def cell(rate: Json) -> str:
        return f"{rate['wrong']}/{rate['of']}, {figures.percent(rate['rate'], rate['interval'])}"

    body = [
        [f"{kind}s", cell(r["falseApprovals"]), cell(r["falseRefusals"]), str(r["unreadable"])]
        for kind, r in report["rates"].items()
    ]
    print_table(["CASES", "FALSE APPROVALS (95%)", "FALSE REFUSALS (95%)", "UNREADABLE"], body)
    say(f"{report['model']} on {report['labels']}. Each answer is in {folder}/report.json", "dim")
    return 0
