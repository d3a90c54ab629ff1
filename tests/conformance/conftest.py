import pytest

from tests.conftest import require


@pytest.fixture(params=["docker", "local", "kubernetes"])
def each(request, project):
    project.choose_backend = lambda: require(request.param)
    return project
