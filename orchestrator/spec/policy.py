"""The Policy manifest."""

import ipaddress
import posixpath
import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import to_json

from orchestrator.locations import WORKSPACE
from orchestrator.spec.base import (
    Filled,
    Header,
    HeaderValue,
    Manifest,
    Name,
    SecretRef,
    Spec,
    Url,
    Variable,
    inside_workspace,
)
from orchestrator.spec.data import Decision, sha256
from orchestrator.spec.globs import alternatives, require_modest
from orchestrator.spec.model import Tls
from orchestrator.spec.run import Limits, Resources
from orchestrator.spec.units import Duration, Size

strictness = get_args(Decision).index

Protection = Literal[
    "unprivileged",
    "readOnlyRoot",
    "noNetwork",
    "syscallFilter",
    "fileRules",
    "execTracking",
    "supervisorShield",
    "resourceLimits",
]


def bounded_glob(pattern: str) -> str:
    alternatives(pattern)
    return pattern


def split_host(entry: str) -> tuple[str, list[int]]:
    """The host and ports of an entry in network.allow."""
    match = re.fullmatch(
        r"(\*|(?:\*\.)?[-\w]+(?:\.[-\w]+)*|\[[0-9a-f:.]+\])\.?(?::(\d{1,5}))?", entry.lower(), re.ASCII
    )
    if not match or not 0 < int(match[2] or 80) < 65536:
        raise ValueError(f"{entry!r} is not a host; write it like example.com:443 or *.example.com, with no scheme")
    return match[1].strip("[]"), [int(match[2])] if match[2] else [80, 443]


Glob = Annotated[str, AfterValidator(bounded_glob)]
PathGlob = Annotated[Filled, AfterValidator(inside_workspace), AfterValidator(bounded_glob)]
Host = Annotated[str, AfterValidator(lambda entry: split_host(entry) and entry)]
AddressRange = Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text)))]


def plain_folder(path: str) -> str:
    if "*" in (folder := path.removesuffix("/**")):
        raise ValueError(f"{path!r} must be a folder or a file: the kernel takes no globs")
    return posixpath.normpath(posixpath.join(WORKSPACE, folder))


Folder = Annotated[Filled, AfterValidator(plain_folder)]


class Examples(Spec):
    match: list[Filled] = []
    miss: list[Filled] = []


class Rule(Spec):
    name: Filled
    decision: Decision
    reason: str = Field("", description="What the model is told.")
    program: Glob | None = None
    programs: list[Glob] = Field([], description="Several programs, in place of one.")
    args: list[Glob] | None = Field(None, description="Globs for all arguments in order; ** is any number of them.")
    contains: list[Glob] = Field([], description="Each glob matches some argument. Not for allow rules.")
    without: list[Glob] = Field([], description="No argument matches any of these.")
    within: list[Folder] = Field([], description="Every path that the command names lies in one of these folders.")
    tool: Glob | None = Field(None, description="A tool's name, or SERVER/TOOL for an MCP tool.")
    arguments: dict[str, Glob] = Field({}, description="Globs for the values of the tool's arguments.")
    nested: bool = Field(True, description="Whether the rule also meets programs that other programs start.")
    examples: Examples = Field(default_factory=lambda: Examples())

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        about_programs = bool(self.program_globs or self.args is not None or self.contains or self.without)
        if self.tool is None and not self.program_globs:
            raise ValueError('give program, programs or tool; "*" matches any')
        if about_programs and (self.tool or self.arguments):
            raise ValueError("a rule is about programs (args, contains, without) or a tool (arguments), not both")
        if self.contains and self.decision == "allow":
            raise ValueError("an allow rule cannot use contains, which would let any other argument through; use args")
        if self.decision == "allow" and "command" in self.arguments and self.tool in ("shell", "*"):
            raise ValueError("a glob over shell text would also allow what follows a semicolon; use program and args")
        if self.within and (self.decision != "allow" or self.tool):
            raise ValueError("within is only for rules that allow programs")
        if spaced := next((glob for glob in self.program_globs if " " in glob), None):
            raise ValueError(f"{spaced!r} is not one program; put its arguments in args or contains")
        return self

    @property
    def program_globs(self) -> list[str]:
        return [self.program, *self.programs] if self.program else self.programs


class Files(Spec):
    read: list[Folder] | None = Field(None, description="Beside the system's folders. Default: everything.")
    write: list[Folder] | None = Field(None, description="Beside /tmp and HOME. Default: the workspace.")
    execute: list[Folder] | None = Field(None, description="Beside the system's folders. Default: everything.")
    withhold: list[PathGlob] = Field([], description="Inputs that are never copied in.")
    admit: list[PathGlob] = Field([], description="Exceptions to withhold.")
    protect: list[PathGlob] = Field([], description="Paths whose changes are refused, or undone before the checks.")


class Credential(Spec):
    upstream: Url = Field(description="Requests to this host, under this path, get the header.")
    secret: SecretRef
    header: Header = "Authorization"
    prefix: HeaderValue | None = Field(None, description='Default: "Bearer " for Authorization, else nothing.')
    url_env: Variable | None = Field(None, description="A variable that tells the task which URL to use.")
    tls: Tls = Field(default_factory=lambda: Tls())

    @property
    def plain_url(self) -> str:
        """What the task calls. The proxy could not add a header inside the task's own TLS, so it adds the TLS too."""
        return re.sub("^https:", "http:", self.upstream)


class Network(Spec):
    allow: list[Host] = []
    setup: list[Host] = Field([], description="Further hosts, open only to setup commands.")
    addresses: list[AddressRange] = Field([], description="Private ranges that allowed names may resolve to.")
    credentials: list[Credential] = []
    max_bytes: Size = Field(2**30, description="Sent and received, over the whole Run.")


class Permits(Spec):
    root: bool = False
    writable_root: bool = False
    all_programs: bool = False


class Caps(Spec):
    """What a Run gets at most, whatever it asks for."""

    limits: Limits = Field(default_factory=lambda: Limits())
    sandbox: Resources = Field(default_factory=lambda: Resources())
    images: list[Glob] | None = None
    programs: list[Glob] | None = None
    tools: list[Glob] | None = None
    runtime_class_name: Filled | None = None
    judge: Name | None = Field(None, description="The Model of both judges.")
    review: bool = Field(False, description="The result judge reads every result.")


class PolicySpec(Spec):
    extends: Name | None = None
    default: Decision = Field("judge", description="For a call that no rule matches.")
    unclear: Literal["judge", "ask", "deny"] = Field("judge", description="For shell text that is not understood.")
    rules: list[Rule] = []
    files: Files = Field(default_factory=lambda: Files())
    network: Network = Field(default_factory=lambda: Network())
    permit: Permits = Field(default_factory=lambda: Permits())
    require: list[Protection] = Field([], description="Protections without which a Run does not start.")
    waive: list[Protection] = []
    approval_timeout: Duration = Field(600, description="An unanswered ask is refused after this long.")
    caps: Caps = Field(default_factory=lambda: Caps())

    @model_validator(mode="before")
    @classmethod
    def _modest(cls, data: Any) -> Any:
        require_modest(data)
        return data

    @property
    def digest(self) -> str:
        return sha256(self.model_dump_json(exclude_defaults=True).encode())


def inherit(parent: Any, child: Any) -> Any:
    """Lists add up; of single values, the child's wins."""
    if isinstance(child, Spec):
        given = {name: inherit(getattr(parent, name), getattr(child, name)) for name in child.model_fields_set}
        return parent.changed(**given)
    if isinstance(child, list):
        known = set(map(to_json, parent or ()))
        return [*(parent or []), *(item for item in child if to_json(item) not in known)]
    return child


class Policy(Manifest):
    """What a Run may do."""

    kind: Literal["Policy"]
    spec: PolicySpec
