"""The REST routes, as curl sees them."""

import csv
import io
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pyarrow import parquet

from tests.jobs import LORENZ_FILE, decay, endless, lorenz_by_scipy

K = np.linspace(0.1, 1, 700)
GRID = decay(ensemble={"grid": {"k": {"linspace": [0.1, 1, 700]}}}, analysis={"kind": "jacobian"})


def finished(server, job):
    response = server.http.post("/v1/jobs?wait=100", json=job)
    assert (response.status_code, response.json()["state"]) == (200, "succeeded")
    return f"/v1/jobs/{response.json()['id']}"


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def assert_problem(response, status, code, words=""):
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (response.status_code, body["status"], body["code"]) == (status, status, code)
    assert words in body["detail"]


def test_the_example_as_yaml_gives_scipys_answer_as_json(server):
    job = server.http.post("/v1/jobs?wait=100", content=LORENZ_FILE.read_bytes())
    result = server.http.get(job.headers["location"] + "/result").json()
    assert result["labels"]["wrt"] == ["sigma", "rho", "beta"]
    assert result["route"]["engine"] == "fused"
    wanted = [lorenz_by_scipy(rho, range(11))[1] for rho in (28, 27)]
    np.testing.assert_allclose(result["arrays"]["jacobian"], wanted, rtol=1e-6, atol=1e-6)


def test_every_format_and_a_range_across_chunks(server):
    path = finished(server, GRID) + "/result"
    wanted = -2 * np.exp(-np.outer(K, [1, 2]))[200:300] * [1, 2]

    def fetch(kind):
        params = {"format": kind, "arrays": "t,jacobian,members", "start": 200, "stop": 300}
        return server.http.get(path, params=params)

    for arrays in (fetch("json").json()["arrays"], np.load(io.BytesIO(fetch("npz").content))):
        assert "y" not in arrays
        np.testing.assert_array_equal(arrays["t"], [1, 2])
        np.testing.assert_allclose(np.squeeze(arrays["jacobian"]), wanted, rtol=1e-7)
    from_csv = list(csv.DictReader(io.StringIO(fetch("csv").text)))
    for rows in (from_csv, parquet.read_table(io.BytesIO(fetch("parquet").content)).to_pylist()):
        assert list(rows[0]) == ["member", "t", "output", "jacobian[k]", "members[k]"]
        assert [int(row["member"]) for row in rows] == list(np.repeat(range(200, 300), 2))
        np.testing.assert_allclose([float(r["jacobian[k]"]) for r in rows], wanted.ravel(), 1e-7)
    assert_problem(server.http.get(path + "?arrays=jacobain"), 422, "invalid_request", "'jacobian'")
    assert_problem(server.http.get(path + "?start=700"), 422, "invalid_request", "below 700")


def test_a_failed_member_is_null_and_fails_no_job(server):
    path = finished(server, decay(ensemble={"values": {"k": [1, None]}}))
    result = server.http.get(path + "/result").json()
    assert result["arrays"]["y"][1] == [[None], [None]]
    assert result["arrays"]["status"] == [0, 5]
    assert result["warnings"][0].startswith("1 of 2 members")


def test_the_life_of_a_job_that_is_cancelled(server):
    http = server.http
    created = http.post("/v1/jobs?wait=0.05", json=endless())
    path = created.headers["location"]
    assert created.status_code == 202
    assert_problem(http.get(path + "/result"), 409, "not_finished")
    assert_problem(http.delete(path), 409, "in_use")
    for _ in range(2):
        assert http.post(path + "/cancel").json()["state"] == "cancelled"
    assert_problem(http.get(path + "/result"), 409, "no_result")
    assert http.delete(path).status_code == 204
    assert_problem(http.get(path), 404, "not_found")


def test_events_follow_a_job_to_its_end(server):
    path = server.http.post("/v1/jobs", json=endless()).headers["location"]
    seen = []
    with server.http.stream("GET", path + "/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        for line in filter(None, stream.iter_lines()):
            seen.append(json.loads(line.removeprefix("data: ")))
            if seen[-1]["phase"] == "solving":
                server.http.post(path + "/cancel")
    assert (seen[-2]["phase"], seen[-2]["route"]["engine"]) == ("solving", "fused")
    assert (seen[-1]["state"], seen[-1]["members_done"]) == ("cancelled", 0)


def test_listing_is_paged_and_filtered(server):
    made = [finished(server, decay()).rpartition("/")[2] for _ in range(5)]
    server.client.submit(endless()).cancel()
    first = server.http.get("/v1/jobs?state=succeeded&limit=3").json()
    second = server.http.get(f"/v1/jobs?state=succeeded&limit=2&cursor={first['next']}").json()
    assert [job["id"] for job in first["items"] + second["items"]] == made[::-1]
    assert_problem(server.http.get("/v1/jobs?state=done"), 422, "invalid_request", "state")


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        (json.dumps(decay(outputs=["yy"])), "outputs", "Did you mean 'y'?"),
        (json.dumps(decay(keep=["gradient"])), "keep", "no array 'gradient'"),
        (json.dumps(decay(ensemble={"file": "members.csv"})), "ensemble.file", "reads no path"),
        (json.dumps(decay(solver={"\ud800": 1})), "solver['?']", "unknown field"),
        (json.dumps(str(LORENZ_FILE)), "job", "expected a mapping"),
        ('{"model": ', "job", "line 1, column 11"),
        ("[" * 40 + "]" * 40, "job", "more than 32 levels"),
        ("[" * 100_000, "job", "more than 32 levels"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_job_is_refused_at_once(server, body, field, words):
    headers = {"Content-Type": "application/json"}
    response = server.http.post("/v1/jobs", content=body, headers=headers)
    assert_problem(response, 422, "invalid_job", words)
    assert response.json()["field"] == field


def test_one_idempotency_key_makes_one_job_for_each_owner(server):
    headers = {"Idempotency-Key": secrets.token_hex()}

    def post(http, job):
        return http.post("/v1/jobs", json=job, headers=headers)

    with ThreadPoolExecutor(16) as pool:
        ids = set(pool.map(lambda _: post(server.http, decay()).json()["id"], range(32)))
    assert len(ids) == 1
    assert_problem(post(server.http, GRID), 422, "idempotency_key_reused")
    with server.http_as("beta-key") as other:
        assert post(other, decay()).json()["id"] not in ids


def test_another_owners_ids_are_not_found_on_any_route(server):
    job = server.client.submit(decay()).wait()
    tensor = server.client.upload(np.ones((1, 1)))
    paths = server.http.get("/openapi.json").json()["paths"]
    with server.http_as("beta-key") as other:
        responses = [
            other.request(method, path.format(job_id=job.id, tensor_id=tensor.id))
            for path, methods in paths.items()
            for method in methods
            if "{" in path
        ]
        borrowing = decay(ensemble={"columns": ["k"], "tensor": tensor.id})
        assert len(responses) >= 8
        for response in (*responses, other.post("/v1/jobs", json=borrowing)):
            assert_problem(response, 404, "not_found")
        assert job.id not in other.get("/v1/jobs").text
        assert tensor.id not in other.get("/v1/tensors").text
    assert job.result()["status"].tolist() == [0]


@pytest.mark.parametrize("key", [None, "wrong", "alpha", "alpha-key-"])
def test_a_key_is_needed(server, key):
    with server.http_as(key) as http:
        assert_problem(http.get("/v1/jobs"), 401, "unauthorized")
        assert http.get("/healthz").json()["status"] == "ok"


TABLE = np.array([[1, 3], [2, 5], [3, 7]])


@pytest.mark.parametrize(
    ("table", "dtype"),
    [
        (TABLE.astype("u1"), "float64"),
        (TABLE.astype(">i4"), "float64"),
        (np.asfortranarray(TABLE, ">f8"), "float64"),
        (np.asfortranarray(TABLE, ">f4"), "float32"),
    ],
)
def test_any_layout_of_npy_in_any_pieces(server, table, dtype):
    body = npy(table)
    tensor = server.http.post(
        "/v1/tensors", content=(body[at : at + 7] for at in range(0, len(body), 7))
    ).json()
    assert (tensor["shape"], tensor["dtype"], tensor["device"]) == ([3, 2], dtype, "cpu")
    data = server.http.get(f"/v1/tensors/{tensor['id']}/data").content
    np.testing.assert_array_equal(np.load(io.BytesIO(data)), TABLE)
    job = decay(ensemble={"columns": ["k", "y"], "tensor": tensor["id"]}, solver={})
    result = server.client.run(job)
    assert result.route.dtype == dtype
    np.testing.assert_allclose(result["y"][:, 0, 0], TABLE[:, 1] * np.exp(-TABLE[:, 0]), 1e-3)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "does not start"),
        (b"k,y\n1,3\n2,5\n", "does not start"),
        (npy(TABLE).replace(b"(3, 2)", b"(3, 2("), "does not start"),
        (npy(np.array([{}, 1])), "holds object"),
        (npy(np.array([1j])), "holds complex128"),
        (npy(np.ones((0, 2))), "none of them empty"),
        (npy(TABLE)[:-1], "ends before"),
        (npy(TABLE) + b"\0", "goes on after"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tensor_is_refused_and_leaves_nothing(server, body, words):
    before = set((server.data_dir / "tensors").iterdir())
    assert_problem(server.http.post("/v1/tensors", content=body), 422, "invalid_tensor", words)
    assert set((server.data_dir / "tensors").iterdir()) <= before


def test_a_tensor_in_use_cannot_be_deleted(server):
    tensor = server.client.upload([[1.0]])
    job = server.client.submit(endless() | {"ensemble": {"columns": ["x"], "tensor": tensor}})
    assert_problem(server.http.delete(f"/v1/tensors/{tensor.id}"), 409, "in_use", job.id)
    job.cancel()
    assert server.http.delete(f"/v1/tensors/{tensor.id}").status_code == 204
    assert not (server.data_dir / "tensors" / tensor.id).exists()


def test_metrics_and_logs(server):
    job = server.client.submit(decay()).wait()
    text = server.http.get("/metrics").text
    assert 'sensemble_jobs_ended_total{state="succeeded"}' in text
    assert 'sensemble_request_seconds_count{route="submit_job",status="202"}' in text
    assert job.id in [event["job"] for event in server.events("job accepted")]


def test_an_unknown_route_or_method_is_a_problem(server):
    assert_problem(server.http.get("/v1/nothing"), 404, "not_found")
    assert_problem(server.http.put("/v1/jobs"), 405, "method_not_allowed")
