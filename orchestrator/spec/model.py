"""The Model manifest."""

from typing import Literal, Self

from pydantic import Field, model_validator

from orchestrator.spec.base import AnyJson, Filled, Header, HeaderValue, HostPath, Manifest, SecretRef, Spec, Url
from orchestrator.spec.units import Count, Duration


class Price(Spec):
    """Dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)


class Tls(Spec):
    ca_file: HostPath | None = Field(None, description="Certificates to trust, beside the system's.")
    cert_file: HostPath | None = Field(None, description="A client certificate.")
    key_file: HostPath | None = None


class Endpoint(Spec):
    """How to be let in at an HTTP service."""

    headers: dict[Header, HeaderValue] = {}
    secret_headers: dict[Header, SecretRef] = {}
    tls: Tls = Field(default_factory=lambda: Tls())
    proxy: Url | None = Field(None, description="Default: HTTPS_PROXY, HTTP_PROXY and NO_PROXY.")


class Replay(Spec):
    one_of = ("run", "file")
    run: Filled | None = Field(None, description="A Run in the record, by name or id.")
    file: HostPath | None = Field(None, description="Events as `orchestrator events RUN` prints them.")


class ModelSpec(Endpoint):
    one_of = ("model", "replay")
    base_url: Url = "https://api.openai.com/v1"
    model: Filled | None = Field(None, description="The model's name at the endpoint.")
    replay: Replay | None = Field(None, description="Play back recorded replies, in place of a model.")
    api_key: SecretRef | None = None
    parameters: AnyJson = Field({}, description="Added to each request, such as temperature.")
    context_window: Count | None = None
    price: Price | None = None
    timeout: Duration = Field(180, description="How long a reply may go without new content.")
    tool_calls: Literal["auto", "native", "json"] = Field(
        "auto", description="json is for endpoints without tool calls."
    )
    send_reasoning: bool = Field(True, description="Whether a reply's reasoning goes back with the history.")
    retries: int = Field(4, ge=0, le=20)

    @model_validator(mode="after")
    def _own_parameters(self) -> Self:
        if taken := self.parameters.keys() & {"model", "messages", "tools", "stream", "n", "response_format"}:
            raise ValueError(f"parameters cannot set {', '.join(sorted(taken))}")
        return self


class Model(Manifest):
    """A model at an OpenAI-compatible endpoint."""

    kind: Literal["Model"]
    spec: ModelSpec
