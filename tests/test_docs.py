"""The examples in the docs run, and the docs name every setting."""

import cmath
import json
import math
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import sensemble
from sensemble_app.faults import STATUSES
from sensemble_app.settings import Settings
from tests.jobs import ROOT
from tests.public_data import DATA, needs


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in ("jobs", "jumps", "arrays", "equations", "second-derivatives")
        ),
    ],
)
def test_jobs(name):
    for text in blocks(name, "yaml"):
        result = sensemble.run(text)
        assert not (result["status"] if "status" in result else result["status_counts"][1:]).any()


def test_analyses():
    indices, fit, shared, profile, chaos = map(sensemble.run, blocks("docs/analyses.md", "yaml"))
    assert profile["interval"][0, 0] < 0.5 < profile["interval"][0, 1]
    assert shared["shared_estimate"] == pytest.approx([0.5], abs=0.03)
    assert (indices["total_order"].shape, fit["estimate"].shape) == ((3, 1, 2), (20, 2))
    assert "far above rtol" in chaos.warnings[0]


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    """Runs a tutorial beside its files, and checks that it draws the pictures on its page."""

    def run(name, *files):
        for file in files:
            shutil.copy(file, tmp_path)
        monkeypatch.chdir(tmp_path)
        exec("\n".join(blocks(path := f"docs/tutorials/{name}.md", "python")), scope := {})
        shown = set(re.findall(r"\]\((\S+\.png)\)", page(path)))
        assert {picture.name for picture in tmp_path.glob("*.png")} == shown
        return scope

    return run


@pytest.mark.slow
def test_the_epidemic_tutorial(tutorial):
    """The final size of an SEIR epidemic depends on R0 alone."""
    assert tutorial("epidemic")["final"]["R0"] == pytest.approx(1, abs=0.02)


def test_the_field_tutorial(tutorial):
    """Nagumo's front moves at sqrt(2 D) (1/2 - a)."""
    assert tutorial("field")["by_cell"].sum() == pytest.approx(-100 * math.sqrt(2), rel=0.005)


@pytest.mark.slow
def test_the_control_tutorial(tutorial):
    """The least cost for a given T is T + 6/T^3."""
    scope = tutorial("control")
    assert (scope["arrival"], scope["push"][0]) == pytest.approx((18**0.25, 2**0.5), rel=0.002)


@needs("theophylline.csv")
@pytest.mark.slow
def test_the_theophylline_tutorial(tutorial):
    """At the steady state, an interval's area is the dose over the clearance."""
    scope = tutorial("theophylline", DATA / "theophylline.csv")
    dose, _, eta, _ = scope["exposure"]["members"].T
    wanted = dose / (scope["model"]["parameters"]["CL"] * np.exp(eta))
    np.testing.assert_allclose(scope["auc"].ravel(), wanted, 5e-5)
    said = f"{scope['best']} mg keeps {scope['within'].max():.0%}"
    assert said in page("docs/tutorials/theophylline.md")


@needs("petab-problems")
@pytest.mark.slow
def test_200_starts_reach_the_best_known_likelihood_of_boehm(tutorial, request):
    numpyro = pytest.importorskip("numpyro")
    request.addfinalizer(lambda: numpyro.enable_x64(False))  # The tutorial turns it on.
    scope = tutorial("boehm", *(DATA / "petab-problems").glob("Boehm*/*"))
    fit, best = scope["fit"], scope["best"]
    assert fit["loss"][best] == pytest.approx(138.22, abs=0.005)
    assert scope["problem"].objective(fit["estimate"][best])[0] == pytest.approx(138.22, abs=0.005)
    assert fit.labels.series == ["pSTAT5A_rel", "pSTAT5B_rel", "rSTAT5A_rel"]
    low, high = scope["profile"]["interval"].T
    assert ((low <= fit["estimate"][best]) & (fit["estimate"][best] <= high)).all()
    assert scope["draws"].std(axis=0).all()
    assert scope["problem"].objective(scope["draws"][-1])[0] < 138.22 + 20


@pytest.mark.slow
def test_the_network_tutorial(tutorial):
    pytest.importorskip("torch")
    scope = tutorial("network")
    assert all(scope[name][-1] < scope[name][0] / 30 for name in ("jax_losses", "torch_losses"))
    wanted = solve_ivp(
        lambda t, y: [y[1], -math.sin(y[0]) - 0.3 * y[1]], (0, 2), [1.5, 0], rtol=1e-8
    )
    assert scope["swing"][-1] == pytest.approx(wanted.y[:, -1], abs=0.05)


def test_getting_started(tmp_path, monkeypatch):
    """blood = 100 ka (exp(-ke t) - exp(-ka t))/(ka - ke), differentiated by a complex step."""
    name = "docs/getting-started.md"
    (tmp_path / "drug.yaml").write_text(blocks(name, "yaml")[0])
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(name, "python")), scope := {})
    assert (scope["result"]["y"].shape, scope["jacobian"].shape) == ((1000, 13, 1), (3, 3, 1, 2))
    ka, ke = 1.5, 0.2 + 1e-30j
    blood = 100 * ka * (cmath.exp(-ke * 4) - cmath.exp(-ka * 4)) / (ka - ke)
    assert scope["jacobian"][1, 1, 0, 1] == pytest.approx(blood.imag * 1e30, rel=1e-5)


def test_the_reference_has_every_export():
    names = set(sensemble.__all__) - {"__version__"}
    assert all(f"::: sensemble.{name}\n" in page("docs/api.md") for name in names)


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


@needs("theophylline.csv")
def test_simulation(tmp_path, monkeypatch):
    """The model is linear, so the same patients have twice the levels at twice the dose."""
    shutil.copy(DATA / "theophylline.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    patients, check = map(sensemble.run, blocks("docs/simulation.md", "yaml"))
    low, middle, _ = patients["y"].reshape(3, 2000, 4)
    assert middle == pytest.approx(2 * low, rel=1e-4)
    assert (check["bin_count"].tolist(), check.warnings) == ([12] * 11, [])
