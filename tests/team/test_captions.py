"""Names, tags, sharing, a job's own text, pictures, and warnings about a request."""

import json
import secrets
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest

import sensemble
from tests.jobs import assert_same_arrays, decay, endless
from tests.servers import command

AS_WRITTEN = """# Kept as it is.
name: 007
tags: [1.10, no]
model: {states: {y: 2}, equations: {y: -y}}
time: {end: 1}
"""


@pytest.fixture
def beta(server):
    with sensemble.Client(server.url, "beta-key") as client:
        yield client


@pytest.fixture
def tag():
    """No other test's jobs have it."""
    return secrets.token_hex(4)


def test_a_job_is_found_by_its_name_its_tags_and_its_time(server, tag):
    client, names = server.client, ["Größe 100%", "GRÖSSE 1000", "a_b'; --"]
    jobs = [client.submit(decay(name=n, tags=[tag, f"n={at}"])) for at, n in enumerate(names)]

    def found(**filters):
        return [job.name for job in client.jobs(**{"tag": tag} | filters)][::-1]

    assert found() == found(since=datetime.now() - timedelta(hours=1)) == names
    assert found(name="grösse") == names[:2]
    assert (found(name="0%"), found(name="_")) == (names[:1], names[2:])
    assert found(tag=[tag, "n=1"]) == names[1:2]
    assert found(since=jobs[1].info["created_at"])[-1:] == names[2:]
    assert found(since=datetime.now(UTC) + timedelta(minutes=1)) == found(tag=tag[:-1]) == []


def test_only_the_fields_that_are_sent_change(server, tag):
    job = server.client.submit(decay(name="first", description="why", tags=[tag])).wait()
    job.update(name=None, tags=[f"{tag}!", f"{tag}!"])
    assert (job.name, job.info["description"], job.tags) == (None, "why", [f"{tag}!"])
    assert [len(server.client.jobs(tag=each)) for each in (tag, f"{tag}!")] == [0, 1]
    assert job.spec()["name"] == "first"


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"name": "a\0b"}, "name"),
        ({"name": "\ud800"}, "name"),
        ({"name": "x" * 201}, "name"),
        ({"tags": ["fine", 3]}, "tags[1]"),
        ({"share": ["no one"]}, "share[0]"),
        ({"time": {"end": 2}}, "time"),
    ],
)
def test_a_bad_caption_is_refused_at_its_field(server, changes, field):
    job = server.client.submit(decay(name="stays"))
    reply = server.http.patch(f"/v1/jobs/{job.id}", content=json.dumps(changes))
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert server.info(job)["name"] == "stays"


def test_a_reader_reads_everything_and_changes_nothing(server, beta, tag):
    job = server.client.submit(decay(tags=[tag], keep=["y"])).wait()
    with pytest.raises(sensemble.NotFoundError):
        beta.job(job.id)
    job.update(share=["beta"])
    (theirs,) = beta.jobs(tag=tag)
    assert (theirs.info["owner"], beta.jobs(tag=tag, owner="beta")) == ("alpha", [])
    assert_same_arrays(theirs.result(), job.result())
    assert theirs.spec() == job.spec()
    for change in (theirs.cancel, theirs.delete, lambda: theirs.update(share=[])):
        with pytest.raises(sensemble.AuthenticationError, match="alpha has shared"):
            change()
    with pytest.raises(sensemble.NotFoundError):
        beta.tensor(job.tensors["y"])
    job.update(share=[])
    with server.http_as("beta-key") as http:
        for rest in ("", "/spec", "/result", "/events", "/result?format=png"):
            assert http.get(f"/v1/jobs/{job.id}{rest}").status_code == 404
    assert beta.jobs(tag=tag) == []


def test_a_slip_in_a_readers_name_is_warned_of(server):
    with pytest.warns(UserWarning, match="'bta'.*beta"):
        server.client.submit(endless() | {"share": ["bta"]}).cancel()


def test_a_job_comes_back_as_it_was_sent(server):
    job = server.http.post("/v1/jobs", content=AS_WRITTEN).json()
    assert (job["name"], job["tags"]) == ("007", ["1.10", "no"])
    assert server.http.get(f"/v1/jobs/{job['id']}/spec").text == AS_WRITTEN
    assert server.client.job(job["id"]).spec()["model"]["equations"] == {"y": "-y"}
    body = json.dumps(decay(), indent=3)
    job = server.http.post("/v1/jobs", content=body).json()
    assert server.http.get(f"/v1/jobs/{job['id']}/spec").text == body


def test_an_unknown_query_parameter_earns_a_warning(server):
    reply = server.http.post("/v1/jobs?wiat=60", json=decay())
    assert "'wiat'" in reply.json()["warnings"][0]
    assert "wait" in reply.headers["warning"]
    server.client.job(job := reply.json()["id"]).wait()
    assert "'tags'" in server.http.get("/v1/jobs?tags=a").json()["warnings"][0]
    assert "format" in server.http.get(f"/v1/jobs/{job}/result?fromat=csv").json()["warnings"][0]
    assert "warning" in server.http.get(f"/v1/jobs/{job}/result?format=csv&%0d%0a=é").headers
    assert "warning" not in server.http.get("/v1/jobs?tag=a&limit=1").headers


@pytest.mark.slow
def test_results_as_pictures(server):
    grid = {"grid": {"k": {"linspace": [0.1, 1, 30_000]}}}
    job = server.client.submit(decay(ensemble=grid, analysis={"kind": "jacobian"})).wait()
    path = f"/v1/jobs/{job.id}/result"
    assert server.http.get(f"{path}?format=png").content.startswith(b"\x89PNG")
    picture = server.http.get(f"{path}?format=svg&arrays=y&members=0,29999")
    assert ElementTree.fromstring(picture.text).tag.endswith("svg")
    assert "k = 0.1" in picture.text
    for query in ("members=30000", "members=x", "outputs=z", "parameters=z", "arrays=steps"):
        assert server.http.get(f"{path}?format=png&{query}").status_code == 422
    scene = server.http.get(f"/v1/console/jobs/{job.id}/plot?array=y&members=29999").json()
    (line,) = scene["panels"][0]["marks"]
    np.testing.assert_allclose(line["y"], 2 * np.exp([-1, -2]), 1e-8)


@pytest.mark.slow
def test_the_command_line(server, tag, tmp_path, monkeypatch):
    monkeypatch.setenv("SENSEMBLE_SERVER", server.url)
    monkeypatch.setenv("SENSEMBLE_API_KEY", "alpha-key")
    (file := tmp_path / "job.yaml").write_text(AS_WRITTEN)
    job = command("jobs", "submit", file, "--tag", tag, "--share", "beta").stdout.strip()
    listed = command("jobs", "list", "--tag", tag, "--since", "2020-01-01").stdout
    assert listed.split()[-4:] == ["007", "1.10,", "no,", tag]
    assert "nobody" in command("jobs", "update", job, "--name", "new", "--share", "").stdout
    assert server.client.job(job).name == "new"
    assert json.loads(command("jobs", "spec", job).stdout)["name"] == "007"
    assert command("run", file, "--server", server.url, "--no-store", "--tag", tag).returncode == 0
    assert len(server.client.jobs(tag=tag)) == 1
