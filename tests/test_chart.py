"""What can be told of the platform without installing it."""

import pytest
import yaml

from orchestrator.errors import InvalidInput
from orchestrator.platform import crds
from orchestrator.platform.settings import Settings, Tenant
from orchestrator.platform.tenancy import allowed_endpoint
from tests.support.cluster import helm
from tests.support.project import ROOT

EVERYTHING = {
    "tenants": {"team": {"budget": {"tokens": 2_000_000, "costUSD": 0.5}}},
    "images": {"registry": "registry.test/x", "pullSecrets": ["pull"]},
    "replicas": 3,
    "database": {"secretName": "db"},
    "signingKey": {"secretName": "key"},
    "otlp": {"endpoint": "http://collector.test", "headersSecretName": "otlp"},
    "proxy": {"https": "http://proxy.test"},
    "caBundle": {"configMapName": "ca"},
    "ingress": {"enabled": True, "host": "runs.test", "tlsSecretName": "tls"},
    "sandboxes": {"nodeSelector": {"pool": "sandboxes"}},
}


def test_the_charts_crds_are_those_of_the_models():
    assert (ROOT / "helm/templates/crds.yaml").read_text() == crds.chart_template(), "run `make crds`"


@pytest.mark.parametrize(
    "url",
    [
        "https://a.test/v1x",
        "https://a.test/v1/../admin",
        "https://a.test/v1/%2e%2e/x",
        "https://a.test.b.test/v1",
        "https://a.test@b.test/v1",
        "http://a.test/v1",
        "/etc",
    ],
)
def test_an_endpoint_covers_only_what_is_under_it(url):
    tenant = Tenant(endpoints=[{"url": "https://a.test/v1"}])
    assert allowed_endpoint(tenant, "https://a.test/v1/team?version=1", "it")
    with pytest.raises(InvalidInput):
        allowed_endpoint(tenant, url, "it")


def test_every_value_renders_the_same_twice_and_no_secret_is_made(on_cluster):
    command = ["template", "x", ROOT / "helm", "-n", "platform", "-f", on_cluster.save("values.yaml", EVERYTHING)]
    text = helm(*command)
    assert text == helm(*command)
    objects = {item["kind"]: item for item in yaml.safe_load_all(text) if item}
    assert not {"Secret", "PersistentVolumeClaim"} & objects.keys()
    settings = Settings.model_validate_json(objects["ConfigMap"]["data"]["settings.json"])
    assert (settings.tenants["team"].budget.tokens, settings.sandboxes.pull_secrets) == (2_000_000, ["pull"])
    assert settings.sandboxes.image.startswith("registry.test/x/orchestrator-sandbox:")
    variables = {entry["name"] for entry in objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["env"]}
    assert {
        "ORCHESTRATOR_DATABASE_URL",
        "ORCHESTRATOR_SIGNING_KEY",
        "OTEL_EXPORTER_OTLP_HEADERS",
        "https_proxy",
        "SSL_CERT_FILE",
    } <= variables
    assert objects["Ingress"]["spec"]["tls"] == [{"hosts": ["runs.test"], "secretName": "tls"}]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("replicas=2", "needs PostgreSQL"),
        ("tenants.a.concurency=1", "concurency"),
        ("tenants.platform.concurrency=1", "must all be different"),
    ],
)
def test_values_that_cannot_work_are_refused(on_cluster, value, message):
    assert message in helm("template", "x", ROOT / "helm", "-n", "platform", "--set", value, check=False).stderr
