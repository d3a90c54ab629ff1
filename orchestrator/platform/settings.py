"""What the chart tells the controller."""

from pathlib import Path

from pydantic import Field, ValidationError

from orchestrator.errors import InvalidInput
from orchestrator.sandbox.kubernetes.pods import PodSettings
from orchestrator.server.host import UploadLimits
from orchestrator.spec.base import Name, Spec, Url, read_text
from orchestrator.spec.load import explain
from orchestrator.spec.model import Price
from orchestrator.spec.policy import Glob
from orchestrator.spec.units import Count, Duration


class Budget(Spec):
    period: Duration = Field(86400, description="It slides: what a Run spent counts for this long after its start.")
    tokens: Count | None = None
    cost_usd: float | None = Field(None, gt=0, alias="costUSD")


class AllowedEndpoint(Spec):
    url: Url = Field(description="This URL, and all under it.")
    price: Price | None = Field(None, description="Of the tenant's own Models there. Default: the list price.")


class Tenant(Spec):
    ceiling: Name = Field("default", description="A Policy of the platform's.")
    models: list[Glob] = Field(["*"], description="The platform's Models that its Runs may act with.")
    endpoints: list[AllowedEndpoint] = Field([], description="Where its own Models, MCP servers and git inputs may be.")
    concurrency: Count = 10
    budget: Budget = Field(default_factory=lambda: Budget())


class Settings(Spec):
    namespace: Name
    tenants: dict[Name, Tenant] = {}
    sandboxes: PodSettings
    runs_per_replica: Count = 200
    lease_duration: Duration = 15
    port: int = 8080
    metrics_port: int = 9090
    uploads: UploadLimits = Field(default_factory=lambda: UploadLimits())
    manifests: str | None = Field(None, description="A folder of the platform's own Policies, Models and so on.")

    @classmethod
    def read(cls, path: Path) -> "Settings":
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            raise InvalidInput(f"{path}: {explain(error.errors()[0])[1]}") from None
