"""What a tool is."""

import functools
from dataclasses import dataclass
from typing import ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.spec.data import Json


class BadCall(Exception):
    """The call cannot be made as it stands, and the message tells the model why."""


class Forbidden(Exception):
    """The policy forbids the call by something other than a rule."""

    def __init__(self, setting: str, reason: str) -> None:
        super().__init__(reason)
        self.setting = setting


@dataclass(frozen=True)
class Result:
    text: str
    failed: bool = False
    exit_code: int | None = None
    refused: bool = False
    malformed: bool = False
    rejected: bool = False
    """The result that the agent handed in did not pass."""


class Tool(Protocol):
    @property
    def name(self) -> str:
        """As policies and the record know it."""

    @property
    def definition(self) -> Json:
        """As the model is shown it."""

    async def prepare(self, arguments: Json) -> Json:
        """The arguments as the gate is to see them. Has no effect; raises BadCall or Forbidden."""

    async def run(self, arguments: Json) -> Result: ...


class Arguments(BaseModel):
    """A built-in tool's arguments. The class's docstring is the tool's description."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    tool: ClassVar[str]

    @classmethod
    def definition(cls) -> Json:
        schema = schema_of(cls)
        kept = ("type", "description")  # Every byte here is paid for at every step.
        properties = {
            name: {k: v for k, v in about.items() if k in kept} for name, about in schema["properties"].items()
        }
        parameters = {"type": "object", "properties": properties, "required": schema["required"]}
        return {"name": cls.tool, "description": " ".join(schema["description"].split()), "parameters": parameters}

    @classmethod
    def checked(cls, arguments: Json) -> Json:
        try:
            return cls.model_validate(
                {name: value for name, value in arguments.items() if value is not None}
            ).model_dump()
        except ValidationError as error:
            words = {"missing": "is missing", "extra_forbidden": "is not an argument"}
            problems = (
                f"`{e['loc'][0]}` {words.get(e['type']) or e['msg'].removeprefix('Input ')}" for e in error.errors()[:5]
            )
            raise BadCall(f"{'; '.join(problems)}. {cls.tool} takes: {', '.join(cls.model_fields)}") from None


@functools.cache
def schema_of(arguments: type[Arguments]) -> Json:
    return arguments.model_json_schema()


def head_and_tail(head: str, tail: str, gap: str, shown: int) -> str:
    head, tail = head[: max(shown // 10, 300)], tail[-max(shown // 5, 600) :]
    return f"{head.rpartition(chr(10))[0] or head}\n[{gap}]\n{tail.partition(chr(10))[2] or tail}"
