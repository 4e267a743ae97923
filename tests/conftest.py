import gc
import os

import pytest
from hypothesis import settings

from sensemble_solvers.engines import recompiles
from tests import xla
from tests.postgresql import PostgreSQL, find_programs
from tests.servers import KEYS, Server
from tests.ways import ways

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A file stays with one worker, so these start first, and short ones fill the gaps at the end.
LONGEST_FILES = (
    *("test_cases", "test_cluster", "test_durability", "test_promises", "test_switches"),
    *("test_events", "test_docs", "test_simulated_card", "test_jax", "test_fleet", "test_console"),
    *("test_accuracy", "test_petab", "test_hidden_features", "test_sbml", "test_random_models"),
    *("test_driver", "test_cli", "test_routing", "test_stiff", "test_doses", "test_schema"),
)


def pytest_addoption(parser):
    parser.addoption(
        "--all-ways", action="store_true", help="every engine for every case and jump test"
    )


def pytest_configure(config):
    # Tracing and writing kernels make millions of objects, and hardly any cycles.
    gc.set_threshold(50_000, 10, 10)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin beside other tests.
    if not config.getoption("all_ways"):
        xla.compile_quickly()


def pytest_collection_modifyitems(items):
    places = {name: at for at, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_generate_tests(metafunc):
    if "way" in metafunc.fixturenames:
        every_engine = metafunc.definition.get_closest_marker("every_engine")
        metafunc.parametrize("way", ways(every_engine, metafunc.config.getoption("all_ways")))


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """Tests neither read the developer's settings nor write to their caches.

    A run's workers and servers share one cache, so that each kernel is compiled once.
    """
    own = tmp_path_factory.getbasetemp()
    cache = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"
    cache.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SENSEMBLE_")]:
            patch.delenv(name)
        patch.setenv("SENSEMBLE_CACHE_DIR", str(cache))
        yield


@pytest.fixture(autouse=True)
def no_earlier_compiles():
    """Tests of one model with other numbers are no loop that compiles at every turn."""
    recompiles._history.clear()


@pytest.fixture
def optimised(monkeypatch):
    """For a test of what XLA's optimisations could break, such as a promise to the bit."""
    xla.optimise_diffrax(monkeypatch)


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
