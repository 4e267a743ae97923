import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """Tests neither read the developer's settings nor write to their caches."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SENSEMBLE_")]:
            patch.delenv(name)
        patch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
