import pytest

from tests.conftest import require
from tests.support.cluster import HOST, apply, core, helm, kubectl
from tests.support.platform import (
    HOME,
    NAMESPACES,
    RELEASE,
    ObedientModel,
    Platform,
    clear_away,
)


@pytest.fixture(scope="package")
def platform():
    require("kubernetes")
    clear_away()
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    apply("default", *(core("Namespace", name, restricted) for name in (HOME, *NAMESPACES)))
    apply(HOME, core("Secret", "platform", stringData={"key": "canary-platform-key"}))
    with ObedientModel(host=HOST) as model:
        (platform := Platform(model)).install()
        platform.ready()
        yield platform
    print(kubectl("logs", "-n", HOME, "-l", "app.kubernetes.io/name=orchestrator", "--tail=100", check=False).stdout)
    helm("uninstall", RELEASE, "-n", HOME, check=False)
