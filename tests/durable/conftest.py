import pytest

from harness import Harness, Tuning
from harness.testing import ScriptedModel
from tests.support.provider import APIS, Provider


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def store_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/sessions.db"


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def provider():
    """Set its `script`. The test fails if any request breaks a rule."""
    with Provider() as provider:
        yield provider
    assert not provider.rejections


@pytest.fixture
def build(tmp_path):
    """Makes harnesses on one SQLite file, each like a process of its own. A list or function is a model's script."""
    made = []

    def build(model=(), **options):
        model = model if hasattr(model, "complete") else ScriptedModel(model)
        tuning = Tuning(backoff_seconds=0.001, grace_seconds=2)
        defaults = {"store": f"sqlite:///{tmp_path}/sessions.db", "workdir": tmp_path, "tuning": tuning}
        made.append(Harness.new(model=model, **defaults | options))
        return made[-1]

    yield build
    for harness in made:
        harness.close().wait()
