"""Models with arrays, over HTTP."""

import csv
import io

import numpy as np
import pytest
from pyarrow import parquet
from scipy import sparse

import sensemble
from tests.jobs import assert_same_arrays
from tests.solvers.analyses.test_array_fits import SEEN, subjects
from tests.xla import two_devices

RATES = np.arange(1.0, 7).reshape(1, 2, 1, 3, 1) / 10
STARTS = np.random.default_rng(0).uniform(1, 2, (700, *RATES.shape))
SUMMED = -(STARTS.sum(axis=0) * np.exp(-RATES)).ravel()


def decays(rates=RATES):
    model = {
        "states": {"u": {"shape": RATES.shape, "value": 1}},
        "parameters": {"K": rates, "b": 0},
    }
    return {
        "model": model | {"equations": {"u": "b - K*u"}},
        "ensemble": {"values": {"u": STARTS}},
        "time": {"end": 1},
        "analysis": {"kind": "gradient", "loss": {"final": "sum(u)"}, "shared": ["K"]},
        "solver": {"rtol": 1e-9},
    }


def assert_summed(found):
    np.testing.assert_allclose(found, SUMMED, rtol=1e-7)


@pytest.mark.slow
def test_a_shared_gradient_is_summed_over_the_chunks_however_it_is_fetched(server):
    client, http = server.client, server.http
    job = client.submit(decays({"tensor": client.upload(RATES)}) | {"keep": ["shared_gradient"]})
    result, path = job.result(), f"/v1/jobs/{job.id}/result"
    assert len([*(server.data_dir / "results" / job.id).iterdir()]) > 2
    assert_summed(result["shared_gradient"])
    assert result.labels == sensemble.run(decays()).labels
    assert_summed(job.result(members=range(300, 302))["shared_gradient"])
    assert_summed(client.run(decays(), store=False)["shared_gradient"])
    for arrays in ("shared_gradient", None):

        def fetched(kind, arrays=arrays):
            return http.get(path, params={"format": kind, "arrays": arrays or "", "start": 200})

        assert_summed(fetched("json").json()["arrays"]["shared_gradient"])
        assert_summed(np.load(io.BytesIO(fetched("npz").content))["shared_gradient"])
        assert_summed(
            parquet.read_table(io.BytesIO(fetched("parquet").content))["shared_gradient"][-6:]
        )
        rows = csv.DictReader(fetched("csv").text.splitlines())
        assert_summed([float(row["shared_gradient"]) for row in rows if row["entry"]])
    assert http.get(path, params={"format": "svg", "parameters": "b,u[0, 1, 0, 2, 0]"}).is_success
    scene = http.get(f"/v1/console/jobs/{job.id}/plot", params={"array": "y"}).json()
    assert scene["arrays"] == ["gradient", "shared_gradient", "y"]
    assert scene["panels"][0]["marks"][0]["kind"] == "cells"
    assert "K[0, 1, 0, 2, 0]" in http.get(f"/v1/console/jobs/{job.id}/summary").text


def test_a_column_of_the_wrong_shape_is_refused(server):
    job = decays() | {"ensemble": {"values": {"u": STARTS.swapaxes(2, 4)}}}
    with pytest.raises(sensemble.JobError, match=r"ensemble.values.u: its shape"):
        server.client.run(job)


@pytest.mark.slow
def test_a_shared_fit_is_one_chunk(server):
    job = subjects(starts=[1] * 300, seen=np.tile(SEEN, (75, 1)))
    there, here = server.client.run(job), sensemble.run(job)
    assert_same_arrays(there, here)
    assert (there.warnings, there.notes, there.labels) == (here.warnings, here.notes, here.labels)


@pytest.mark.slow
def test_large_arrays_travel_as_tensors_and_keep_their_order(server):
    rates, start = np.linspace(0.1, 1, 3000), np.linspace(1, 2, 3000)
    model = {"states": {"u": start, "z": 1}, "equations": {"u": "-(L @ u)", "z": 0}}
    job = {"model": model | {"constants": {"L": sparse.diags(rates)}}, "time": {"save": [1]}}
    result = (sent := server.client.submit(job)).result()
    np.testing.assert_allclose(result["y"][0, 0], [*start * np.exp(-rates), 1], rtol=1e-5)
    assert len(server.http.get(f"/v1/jobs/{sent.id}/spec").content) < 1000
    assert server.http.get(f"/v1/console/jobs/{sent.id}/plot").json()["outputs"] == ["u", "z"]


@pytest.mark.slow
def test_a_worker_holds_a_models_arrays_on_its_device(start_server):
    client = start_server(environment=two_devices()).client
    rates, start = np.full((50, 50), 0.5), np.ones((2, 50, 50))
    job = decays(rates) | {"ensemble": {"values": {"u": start}}}
    job["model"]["states"] = {"u": {"shape": [50, 50], "value": 0}}
    job |= {"analysis": {}, "solver": {"engine": "diffrax", "device": "cpu:1", "method": "tsit5"}}
    first, second = client.run(job), client.run(job)
    np.testing.assert_allclose(second["y_final"], np.exp(-0.5), rtol=1e-5)
    spared = first.transfers.host_to_device - second.transfers.host_to_device
    assert spared >= rates.nbytes + start.nbytes
