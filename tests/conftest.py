import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import Remote

from hetcdc.testbed import start_cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("HETCDC_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def four_workers():
    """A running cluster with TLS. Tests that use it must leave its processes alone."""
    with start_cluster([{}] * 4) as cluster:
        yield Remote(cluster)


@pytest.fixture
def cluster(four_workers):
    yield four_workers
    four_workers.remove_all()


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference material is not beside the project")
    return folder
