"""Public test files, which lie beside the checkout and are no part of it."""

import pytest

from tests.jobs import ROOT

DATA = ROOT.parent / "shared" / "data"


def needs(name):
    return pytest.mark.skipif(not (DATA / name).exists(), reason=f"../shared/data/{name} is absent")
