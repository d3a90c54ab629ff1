"""The small tasks through mini-swe-agent in its text mode, which is the one for a model without tool calls.

Usage: mini_small_tasks.py BASE_URL MODEL STEPS stock|short. Prints a JSON line for each task.
`stock` has its own prompts. `short` has a brief one without the worked example, which weak models copy.
Both also accept ```bash blocks and never give up over format errors.
"""

import json
import os
import shlex
import sys
from pathlib import Path

os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1"}

import yaml
from minisweagent import package_dir
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

SHORT = (
    "You work in a Linux shell. Reply with exactly one ```bash code block that holds one command; you then see its "
    "output. When the task is done, run `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT` on its own."
)


class CountingModel(LitellmTextbasedModel):
    tokens = 0

    def _query(self, messages, **options):
        response = super()._query(messages, **options)
        self.tokens += response.usage.total_tokens
        return response


def main(base_url, name, steps, prompts):
    config = yaml.safe_load((package_dir / "config/mini_textbased.yaml").read_text())
    config["model"]["model_kwargs"] |= {"api_base": base_url, "api_key": "none", "temperature": 0, "max_tokens": 256}
    config["agent"]["step_limit"] = int(steps)
    config["model"]["action_regex"] = r"```(?:mswea_bash_command|bash|sh|shell)\s*\n(.*?)\n```"
    config["agent"]["max_consecutive_format_errors"] = 0
    if prompts == "short":
        config["agent"] |= {"system_template": SHORT, "instance_template": "{{task}}"}
    for path in sorted(Path(__file__).parent.glob("small-tasks/*.yaml")):
        spec = yaml.safe_load(path.read_text())["spec"]
        model = CountingModel(model_name=f"openai/{name}", cost_tracking="ignore_errors", **config["model"])
        box = DockerEnvironment(
            image="orchestrator-sandbox:local",
            cwd="/workspace",
            run_args=["--rm", "--network", "none"],
            **config["environment"],
        )
        try:
            for source in spec.get("inputs", ()):
                to, content = shlex.quote(source["to"]), shlex.quote(source["content"])
                box.execute({"command": f'mkdir -p "$(dirname {to})" && printf %s {content} > {to}'})
            agent = DefaultAgent(model, box, **config["agent"])
            end = agent.run(spec["task"])["exit_status"]
            solved = all(box.execute({"command": check["command"]})["returncode"] == 0 for check in spec["checks"])
        finally:
            box.cleanup()
        print(
            json.dumps(
                {"task": path.stem, "solved": solved, "end": end, "steps": agent.n_calls, "tokens": model.tokens}
            ),
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
