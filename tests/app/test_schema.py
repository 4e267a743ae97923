"""The OpenAPI schema, and the service under requests generated from it."""

import subprocess
import sys

import psutil
import pytest

from sensemble import Job
from tests.servers import KEYS


def test_the_examples_run(server):
    schema = server.http.get("/openapi.json").json()
    body = schema["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]
    assert len(body["examples"]) == 2
    for example in body["examples"].values():
        job = server.http.post("/v1/jobs?wait=100", json=example["value"]).json()
        assert (job["state"], job["warnings"]) == ("succeeded", [])


def test_every_field_of_a_job_is_described(server):
    schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    parts = ["Job", *Job.model_json_schema()["$defs"]]
    fields = {f"{part}.{n}": f for part in parts for n, f in schemas[part]["properties"].items()}
    assert len(fields) > 70
    assert [name for name, field in fields.items() if not field.get("description")] == []


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_or_undocumented_answer(start_server, tmp_path):
    server = start_server(api_keys=KEYS, max_members=1000, max_result_bytes="10MB")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    flags = ["--seed", "1", "--max-examples", "25", "--generation-database", "none", "--no-color"]
    flags += ["--checks", f"{checks},response_schema_conformance", "--suppress-health-check", "all"]
    flags += ["--phases", "examples,fuzzing,stateful", "-H", "Authorization: Bearer alpha-key"]
    program = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"]
    run = subprocess.run(
        [*program, "run", f"{server.url}/openapi.json", *flags],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
    assert server.events("job accepted")
    assert not server.events("request failed")


@pytest.mark.slow
def test_the_api_process_loads_no_compiler(server):
    server.client.run({"model": {"states": {"y": 1}, "equations": {"y": 1}}, "time": {"end": 1}})
    assert [engine["name"] for engine in server.client.engines()][:2] == ["fused", "diffrax"]
    loaded = " ".join(region.path for region in psutil.Process(server.process.pid).memory_maps())
    assert "numpy" in loaded
    assert not any(library in loaded for library in ("jaxlib", "llvmlite", "libjulia"))
