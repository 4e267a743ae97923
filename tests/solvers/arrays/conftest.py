import pytest

from sensemble_solvers.lowering.model import outline


@pytest.fixture
def whole(monkeypatch):
    """Even the smallest arrays stay whole."""
    monkeypatch.setattr(outline, "MOST_UNROLLED", 0)


@pytest.fixture(params=["unrolled", "whole"])
def either_form(request):
    if request.param == "whole":
        request.getfixturevalue("whole")
