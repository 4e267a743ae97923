import os

import pytest
from hypothesis import settings

from sensemble_solvers.engines import recompiles
from tests.postgresql import PostgreSQL, find_programs
from tests.servers import KEYS, Server
from tests.ways import ways

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--all-ways", action="store_true", help="every engine for every case and jump test"
    )


def pytest_generate_tests(metafunc):
    if "way" in metafunc.fixturenames:
        every_engine = metafunc.definition.get_closest_marker("every_engine")
        metafunc.parametrize("way", ways(every_engine, metafunc.config.getoption("all_ways")))


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """Tests neither read the developer's settings nor write to their caches."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SENSEMBLE_")]:
            patch.delenv(name)
        patch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_earlier_compiles():
    """Tests of one model with other numbers are no loop that compiles at every turn."""
    recompiles._history.clear()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with keys, for tests that leave it as they found it."""
    running = Server(tmp_path_factory.mktemp("server"), api_keys=KEYS)
    yield running
    running.stop()


@pytest.fixture(scope="session")
def postgresql():
    if not (programs := find_programs()):
        pytest.skip("PostgreSQL's initdb is neither on the path nor in /usr/lib/postgresql")
    with PostgreSQL(programs) as running:
        yield running


@pytest.fixture
def start_server(tmp_path_factory):
    started = []

    def start(**settings):
        started.append(Server(tmp_path_factory.mktemp("server"), **settings))
        return started[-1]

    yield start
    for running in started:
        running.stop()
