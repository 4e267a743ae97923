"""The examples in the docs run, and the docs name every setting."""

import json
import re
import shutil
import subprocess

import pytest

import sensemble
from sensemble_app.faults import STATUSES
from sensemble_app.settings import Settings
from tests.jobs import ROOT


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.mark.parametrize("name", ["README.md", "docs/jobs.md", "docs/jumps.md"])
def test_jobs(name):
    for text in blocks(name, "yaml"):
        assert not sensemble.run(text)["status"].any()


def test_python(server, monkeypatch):
    monkeypatch.setenv("SENSEMBLE_SERVER", server.url)
    monkeypatch.setenv("SENSEMBLE_API_KEY", "alpha-key")
    exec("\n".join(blocks("docs/python.md", "python")), scope := {})
    assert (scope["first"]["jacobian"].shape, scope["y"].shape) == ((10, 2, 1, 1), (5000, 2, 1))


def test_frameworks():
    exec("\n".join(blocks("docs/frameworks.md", "python")), scope := {})
    assert scope["gradient"].shape == (2, 2)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl(start_server):
    script = blocks("docs/rest.md", "sh")[0].replace("http://127.0.0.1:8000", start_server().url)
    output = subprocess.run(["sh", "-ec", script], cwd=ROOT, capture_output=True, text=True).stdout
    as_json, *table = output.splitlines()
    assert list(json.loads(as_json)["arrays"]) == ["t", "y_final"]
    assert len(table) == 1 + 11 * 3


def test_every_setting_and_error_code_is_documented():
    assert all(f"`{name.upper()}`" in page("docs/operations.md") for name in Settings.model_fields)
    assert all(f"`{code}`" in page("docs/rest.md") for code in STATUSES)
