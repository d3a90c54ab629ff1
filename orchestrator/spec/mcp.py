"""The McpServer manifest."""

from typing import Literal, Self

from pydantic import Field, model_validator

from orchestrator.spec.base import Filled, Manifest, SecretRef, Text, Url, Variable
from orchestrator.spec.model import Endpoint
from orchestrator.spec.policy import Network
from orchestrator.spec.run import Input, Program, SandboxSpec
from orchestrator.spec.units import Duration


class McpServerSpec(Endpoint):
    one_of = ("url", "command")
    url: Url | None = Field(None, description="A streamable HTTP server.")
    command: list[Text] | None = Field(None, min_length=1, description="A stdio server, run in a sandbox of its own.")
    sandbox: SandboxSpec = Field(default_factory=lambda: SandboxSpec())
    programs: list[Program] | None = None
    inputs: list[Input] = []
    setup: list[Filled] = Field([], description="Commands that run before the server, with network.setup open.")
    secrets: dict[Variable, SecretRef] = Field({}, description="Environment variables that only the server gets.")
    network: Network = Field(default_factory=lambda: Network())
    timeout: Duration = Field(60, description="For the server's start, and for each call.")

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if self.command:
            misplaced = self.model_fields_set & Endpoint.model_fields.keys()
        else:
            misplaced = self.model_fields_set - Endpoint.model_fields.keys() - {"url", "timeout"}
        if misplaced:
            raise ValueError(f"{min(misplaced)} is not for a server with a {'command' if self.command else 'url'}")
        return self


class McpServer(Manifest):
    """A server of tools that Runs can name."""

    kind: Literal["McpServer"]
    spec: McpServerSpec
