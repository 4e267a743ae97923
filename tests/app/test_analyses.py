"""The analyses over HTTP and on the command line."""

import csv
import io
import json

import httpx
import numpy as np
import pytest

import sensemble
from tests.jobs import assert_same_arrays, decay_fit, endless, sir, uniform
from tests.populations import population, study
from tests.public_data import DATA, needs
from tests.servers import command, until


@pytest.fixture
def client(server):
    with sensemble.Client(server.url, api_key="alpha-key") as connected:
        yield connected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sobol", "morris", "dgsm", "bands"])
@pytest.mark.parametrize("method", ["sobol", "random"])
def test_chunks_merge_to_the_answer_of_one_piece(client, kind, method):
    job = sir(kind) | {"solver": {"verify": 5, "max_steps": 14, "method": "dop853"}}
    job["ensemble"] = uniform(9001, {"beta": [0.1, 1], "I": [0.001, 0.02]}, method=method)
    there, here = client.run(job), sensemble.run(job)
    assert list(there) == list(here)
    for name in here:
        np.testing.assert_allclose(there[name], here[name], rtol=1e-9, atol=1e-12, err_msg=name)
    assert 0 < there["count"].min() < 9001
    assert (there.warnings, there.verification) == (here.warnings, here.verification)


@pytest.mark.parametrize("members", [32, "all"])
def test_chunks_are_verified_as_one_piece_is(client, members):
    job = sir("jacobian") | {"solver": {"verify": {"members": members}}}
    job["ensemble"] = uniform(5001, {"beta": [0.1, 1], "I": [0.001, 0.02]})
    there, here = client.run(job), sensemble.run(job)
    assert here.verification.members == (5001 if members == "all" else 32)
    assert (there.warnings, there.verification) == (here.warnings, here.verification)


def test_a_fit_in_chunks_is_the_same_fit(client):
    job = decay_fit(700, bounds={"k": [0.1, 0.5], "y": [0, np.inf]}) | {"solver": {"verify": True}}
    there, here = client.run(job | {"keep": ["estimate"]}), sensemble.run(job)
    assert_same_arrays(there, here)
    assert (there.warnings, there.verification) == (here.warnings, here.verification)
    assert there.labels == here.labels


def test_profiles_are_served(server, client):
    job = decay_fit(300, kind="profile") | {"solver": {"verify": True}}
    submitted, here = client.submit(job), sensemble.run(job)
    assert_same_arrays(there := submitted.result(), here)
    assert (there.warnings, there.labels) == (here.warnings, here.labels)
    with httpx.Client(base_url=server.url, headers={"Authorization": "Bearer alpha-key"}) as http:
        table = http.get(f"/v1/jobs/{submitted.id}/result", params={"format": "csv"}).text
    ends = [float(row["interval"]) for row in csv.DictReader(table.splitlines()) if row["interval"]]
    assert ends == here["interval"].ravel().tolist()


def test_a_pooled_result_in_every_format(server, client):
    job = client.submit(sir("sobol", 1000))
    wanted = job.result()["total_order"]
    with httpx.Client(base_url=server.url, headers={"Authorization": "Bearer alpha-key"}) as http:
        path = f"/v1/jobs/{job.id}/result"
        assert http.get(path).json()["arrays"]["total_order"] == wanted.tolist()
        rows = csv.DictReader(http.get(path, params={"format": "csv"}).text.splitlines())
        assert [float(row["total_order"]) for row in rows] == wanted.ravel().tolist()
        for name in job.info["arrays"]:
            assert http.get(path, params={"format": "parquet", "arrays": name}).status_code == 200
        assert "all the members" in http.get(path, params={"start": 1}).json()["detail"]


@pytest.mark.parametrize("analysis", [{"kind": "sobol"}, {"kind": "fit", "loss": {"sum": "x^2"}}])
def test_they_can_be_cancelled(client, analysis):
    job = client.submit(endless() | {"ensemble": uniform(16, {"x": [1, 2]}), "analysis": analysis})
    until(lambda: client.job(job.id).info["phase"] == "solving")
    assert job.cancel().state == "cancelled"


@pytest.mark.slow
def test_run_draws_a_plot(tmp_path):
    job = json.dumps(sir("sobol") | {"solver": {"verify": True}})
    run = command("run", "-", "--plot", tmp_path / "indices.png", input=job)
    assert (run.returncode, run.stderr) == (0, "")
    assert "first-order index" in run.stdout
    assert "Verified: 32 members" in run.stdout
    assert (tmp_path / "indices.png").read_bytes().startswith(b"\x89PNG")
    refused = command("run", "-", "--plot", tmp_path / "indices.bmp", input=job)
    assert (refused.returncode, "--plot" in refused.stderr) == (2, True)


@pytest.mark.slow
@needs("petab-suite")
def test_fit_takes_a_petab_problem(tmp_path):
    """Four parameters can meet this problem's two measurements, whose sigma is 0.5."""
    problem = DATA / "petab-suite" / "0001" / "_0001.yaml"
    run = command("fit", problem, "--starts", 8, "--out", tmp_path / "fit.npz")
    assert run.returncode == 0, run.stderr
    assert np.load(tmp_path / "fit.npz")["loss"].min() == pytest.approx(np.log(2 * np.pi / 4))
    assert "Warning: " in run.stdout


def test_a_simulated_study_in_chunks_has_the_same_draws(client):
    job = population(study([10, 20, 30]), 3001)
    there, here = client.run(job), sensemble.run(job)
    assert_same_arrays(there, here)
    assert (there.labels, there.notes) == (here.labels, here.notes)


def test_a_predictive_check_is_served(server, client):
    rows = study([10, 20] * 6, ARM=[1, 2] * 6)
    job = population(rows, 50, kind="vpc", stratify="ARM", bins=[0, 1.5, 3])
    submitted, here = client.submit(job), sensemble.run(job)
    assert_same_arrays(there := submitted.result(), here)
    assert (there.warnings, there.labels, there.notes) == (here.warnings, here.labels, here.notes)
    path, wanted = f"/v1/jobs/{submitted.id}/result", here["observed_quantiles"]
    arrays = server.http.get(path).json()["arrays"]
    assert (arrays["observed_quantiles"], arrays["replicates"]) == (wanted.tolist(), 50)
    table = csv.DictReader(server.http.get(path, params={"format": "csv"}).text.splitlines())
    assert [float(x["observed_quantiles"]) for x in table if x["bin"]] == wanted.ravel().tolist()


@pytest.mark.slow
def test_a_population_fit_in_every_format_and_by_pages(server, client):
    job = population(study([10, 20] * 4), kind="population_fit", wrt=["k", "s"])
    submitted, here = client.submit(job | {"keep": ["omega"]}), sensemble.run(job)
    assert_same_arrays(there := submitted.result(), here)
    assert (there.warnings, there.labels, there["ending"].shape) == (here.warnings, here.labels, ())
    assert_same_arrays(client.run(job, store=False), here)

    def page(kind):
        asked = {"format": kind, "start": 2, "stop": 5}
        return server.http.get(f"/v1/jobs/{submitted.id}/result", params=asked).raise_for_status()

    for arrays in (page("json").json()["arrays"], np.load(io.BytesIO(page("npz").content))):
        for name in ("objective", "iterations", "ending", "omega"):
            np.testing.assert_array_equal(arrays[name], here[name])
            assert np.shape(arrays[name]) == here[name].shape
        np.testing.assert_array_equal(arrays["eta"], here["eta"][2:5])
    table = list(csv.DictReader(page("csv").text.splitlines()))
    assert [float(row["cwres"]) for row in table if row["dv"]] == here["cwres"][
        2:5
    ].ravel().tolist()
    assert {row["ending"] for row in table if row["dv"]} == {"converged"}
    assert [float(row["theta"]) for row in table if row["theta"]] == here["theta"].tolist()
    with pytest.raises(sensemble.JobError, match="no array 'objective' that can be kept"):
        client.submit(job | {"keep": ["objective"]})
