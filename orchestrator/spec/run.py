"""The Run manifest."""

from base64 import b64decode, b64encode
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from orchestrator.locations import WORKSPACE
from orchestrator.spec.base import (
    AnyJson,
    Filled,
    HostPath,
    Manifest,
    Name,
    Spec,
    Text,
    Variable,
    WorkspacePath,
    beside_manifest,
    is_remote,
    shaped,
)
from orchestrator.spec.data import Json
from orchestrator.spec.globs import alternatives, require_modest
from orchestrator.spec.skill import SkillReference
from orchestrator.spec.units import Cores, Count, Duration, Size, format_size, text_or_number

Builtin = Literal["shell", "read_file", "write_file", "edit_file"]
Program = Annotated[str, shaped(r"\*|[\w[][-\w.+]*", "a program's name, without a folder")]
WorkspaceGlob = Annotated[WorkspacePath, AfterValidator(lambda glob: alternatives(glob) and glob)]
MIB = 2**20


def at_least(floor: int) -> AfterValidator:
    def check(size: int) -> int:
        if size < floor:
            raise ValueError(f"must be at least {format_size(floor)}; a number without a unit is bytes")
        return size

    return AfterValidator(check)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def url_or_path(url: str, info: ValidationInfo) -> str:
    """Any other kind of URL would have a server read its own disk, or sign in with its own keys."""
    if is_remote(info) and ":" in url and not is_web(url):
        raise ValueError(
            "a server fetches only http and https URLs; `orchestrator run FILE --server URL` uploads others"
        )
    return url if ":" in url else beside_manifest(url, info)


def valid_schema(schema: Json) -> Json:
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except (jsonschema.SchemaError, TypeError, AttributeError) as error:
        raise ValueError(f"not a JSON Schema: {getattr(error, 'message', error)}") from None
    return schema


class McpTools(Spec):
    server: Name
    tools: list[Filled] = Field(min_length=1, description="The server's tools that the Run may call.")


class Tools(Spec):
    builtin: list[Builtin] = Field(
        ["shell", "read_file", "write_file", "edit_file"], description="Tools offered to the model, beside finish."
    )
    programs: list[Program] | None = Field(
        None, description='Programs beside the core set, or ["*"] for all. Default: the list that the image declares.'
    )
    mcp: list[McpTools] = Field([], description="Tools of MCP servers.")


class Readiness(Spec):
    port: int = Field(ge=1, le=65535, description="The service is ready once this port accepts a connection.")
    timeout: Duration = 60


class Service(Spec):
    name: Name
    image: Filled
    command: list[Text] | None = Field(None, description="Replaces the image's entrypoint and arguments.")
    args: list[Text] | None = Field(None, description="Replaces only the image's arguments.")
    env: dict[Variable, Text] = {}
    readiness: Readiness | None = None
    memory: Annotated[Size, at_least(32 * MIB)] = 512 * MIB
    user: Annotated[str, shaped(r"[-\w.]+(:[-\w.]+)?", "a user, or user:group")] | None = None


class Resources(Spec):
    cpu: Cores = 2
    memory: Annotated[Size, at_least(32 * MIB)] = 2048 * MIB
    disk: Annotated[Size, at_least(MIB)] = Field(2048 * MIB, description="For the workspace, /tmp and HOME together.")
    pids: Count = Field(512, le=1_000_000, description="Processes and threads at one time.")


class SandboxSpec(Resources):
    image: Filled | None = Field(None, description="Default: orchestrator-sandbox:local.")
    env: dict[Variable, Text] = {}
    user: Annotated[int, BeforeValidator(lambda user: 0 if user == "root" else user), text_or_number(r"root|\d+")] = (
        Field(1000, ge=0, lt=2**31, description="The task's user id. 0 needs the policy's permission.")
    )
    workdir: Annotated[str, shaped(r"/[^\0\n]*", "an absolute path")] = Field(
        WORKSPACE, description="Where commands start."
    )
    writable_root: bool = Field(False, description="Needs the policy's permission.")
    services: list[Service] = Field([], description="Further containers on the sandbox's loopback.")
    runtime_class_name: Filled | None = Field(None, description="A container runtime, such as gVisor's or Kata's.")


class GitSource(Spec):
    url: Annotated[str, shaped(r"[^-\s\0][^\0\n]*", "a repository's URL or path"), AfterValidator(url_or_path)]
    commit: Annotated[str, shaped(r"[0-9a-f]{40}", "a full commit id of 40 hex digits, since a branch or tag can move")]


class Input(Spec):
    one_of = ("from_", "content", "base64", "archive", "git", "config_map", "upload")
    from_: HostPath | None = Field(None, alias="from", description="A file or folder, relative to the manifest.")
    content: str | None = None
    archive: HostPath | None = Field(None, description="A tar or zip file to unpack.")
    git: GitSource | None = None
    base64: Annotated[str, AfterValidator(lambda text: b64encode(b64decode(text)).decode())] | None = Field(
        None, description="Content that is not text."
    )
    config_map: Filled | None = Field(None, description="On a cluster: a ConfigMap whose keys become files.")
    upload: Annotated[str, shaped(r"[0-9a-f]{32}", "the id that a server gave")] | None = Field(
        None, description="A tar or zip file that was sent to a server."
    )
    to: WorkspacePath = Field(".", description="Where it lands, relative to /workspace.")

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if (self.content is not None or self.base64 is not None) and self.into_folder:
            raise ValueError("content needs `to`, the name of the file to write")
        return self

    @property
    def host_path(self) -> str | None:
        return self.from_ or self.archive or (self.git.url if self.git and ":" not in self.git.url else None)

    @property
    def into_folder(self) -> bool:
        return self.to == "." or self.to.endswith("/")


class Limits(Spec):
    time: Duration = Field(3600, description="From the sandbox's start, without waits for approval.")
    tokens: Count = Field(10_000_000, description="Input and output of all model calls, the judges' included.")
    steps: Count = Field(500, description="Replies of the acting model.")
    tool_calls: Count = Field(2000, description="Tool calls and script lines, refused ones included.")
    cost_usd: float = Field(20, gt=0, alias="costUSD", description="Dollars, for models whose price is known.")
    command_time: Duration = Field(600, description="A command that runs longer is ended; the Run goes on.")
    command_output: Size = Field(64 * MIB, description="A command that prints more is ended; the Run goes on.")
    refusals: Count = Field(8, description="Refused calls in a row that stop an agent.")
    checkpoint: Duration = Field(30, description="How often the outputs and the patch are saved meanwhile.")
    repeats: Count = Field(25, description="Calls in a row that only repeat an earlier call and its result.")
    execs: Count = Field(200_000, description="Programs started and connections tried, each of which is recorded.")


class JsonCheck(Spec):
    file: WorkspacePath
    schema_: Annotated[AnyJson, AfterValidator(valid_schema)] = Field({}, alias="schema")


class RefusalsCheck(Spec):
    max: int = Field(ge=0)


class CitationsCheck(Spec):
    file: WorkspacePath
    min: int = Field(1, ge=0, description="At least so many different citations.")


class Check(Spec):
    one_of = ("file", "command", "json_", "refusals", "citations")
    name: Filled | None = None
    file: WorkspaceGlob | None = Field(None, description="A file that matches this path or glob exists.")
    command: Filled | None = Field(None, description="The command exits with 0.")
    json_: JsonCheck | None = Field(None, alias="json", description="The file is JSON that fits the schema.")
    refusals: RefusalsCheck | None = Field(None, description="At most so many calls, execs and connections refused.")
    citations: CitationsCheck | None = Field(None, description="Each quoted passage is in the input that it names.")
    hidden: bool = Field(False, description="Runs once, after the agent is done, and tells it nothing.")
    inputs: list[Input] = Field([], description="Files that only the command gets, such as tests.")
    timeout: Duration | None = Field(None, description="For the command. Default: limits.commandTime.")
    reward: Filled | None = Field(None, description="A folder where the command leaves reward.txt or reward.json.")
    in_place: bool = Field(False, description="Run the command in the task's own sandbox, with its servers still up.")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not self.command and (self.in_place or self.inputs or self.timeout or self.reward):
            raise ValueError("inPlace, inputs, timeout and reward are only for a command")
        if self.in_place and self.inputs and not self.hidden:
            raise ValueError("an inPlace check with inputs must be hidden, or the agent would find them afterwards")
        return self

    @property
    def path(self) -> str | None:
        return about.file if (about := self.json_ or self.citations) else self.file

    @property
    def title(self) -> str:
        if self.json_:
            return self.name or f"{self.json_.file} fits its schema"
        if self.citations:
            return self.name or f"the citations in {self.citations.file} hold"
        if self.refusals:
            return self.name or f"at most {self.refusals.max} refusals"
        return self.name or self.command or f"{self.file} exists"


class Review(Spec):
    judge: bool | None = Field(None, description="Whether the result judge reads the result. Default: for a task.")
    rounds: int = Field(2, ge=0, le=100, description="How often failures and remarks go back to the agent.")
    model: Name | None = Field(None, description="The result judge's Model. Default: the Run's judge.")


class Routing(Spec):
    light: Name | None = Field(None, description="The Model for routine steps.")
    max: Name | None = Field(None, description="The Model for when the agent is in trouble.")


class RunSpec(Spec):
    one_of = ("task", "script")
    task: Filled | None = Field(None, description="What the agent is to do.")
    script: list[Filled] | None = Field(None, min_length=1, description="Commands to run, in place of a task.")
    setup: list[Filled] = Field([], description="Commands that run first, with the policy's network.setup hosts open.")
    model: Name = Field("default", description="The acting Model.")
    judge: Name | None = Field(None, description="The Model of both judges. Default: the acting Model.")
    routing: Routing = Field(default_factory=lambda: Routing())
    policy: Name = "default"
    skills: list[SkillReference] = Field([], description="Each as NAME@VERSION.")
    tools: Tools = Field(default_factory=lambda: Tools())
    sandbox: SandboxSpec = Field(default_factory=lambda: SandboxSpec())
    inputs: list[Input] = []
    outputs: list[WorkspaceGlob] = Field([], description="Paths or globs to keep, beside the report and the patch.")
    limits: Limits = Field(default_factory=lambda: Limits())
    checks: list[Check] = []
    review: Review = Field(default_factory=lambda: Review())
    cancel: bool = Field(False, description="On a cluster: set it to stop the Run and keep its work.")
    ttl_after_finished: Duration | None = Field(
        None, description="On a cluster: delete the object so long after its end."
    )

    @model_validator(mode="before")
    @classmethod
    def _modest(cls, data: Any) -> Any:
        if isinstance(data, dict):
            checks = data["checks"] if isinstance(data.get("checks"), list) else []
            require_modest([data.get("outputs"), *(check.get("file") for check in checks if isinstance(check, dict))])
        return data

    @property
    def all_inputs(self) -> list[Input]:
        return [*self.inputs, *(source for check in self.checks for source in check.inputs)]

    @property
    def goal(self) -> str:
        """The task, as the judges are told it."""
        return self.task or "Run this script:\n" + "\n".join(self.script or ())

    @property
    def reviewed(self) -> bool:
        return self.task is not None if self.review.judge is None else self.review.judge


class Run(Manifest):
    """One task or script, run once in a sandbox with a pinned model, policy, tools and limits."""

    kind: Literal["Run"]
    spec: RunSpec

    def labelled(self, labels: dict[str, str]) -> Self:
        return self.changed(metadata=self.metadata.changed(labels=self.metadata.labels | labels)) if labels else self
