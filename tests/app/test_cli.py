"""The command line."""

import json
import os

import numpy as np
import pytest
from typer.testing import CliRunner

import sensemble
from sensemble_app.cli import app, calibration
from sensemble_solvers.routing import Place
from tests.jobs import LORENZ_FILE, decay, endless, lorenz_by_scipy
from tests.servers import command, until


def test_the_example_agrees_with_scipy(tmp_path):
    run = command("run", LORENZ_FILE, "--out", tmp_path / "lorenz.npz")
    assert (run.returncode, run.stderr) == (0, "")
    assert "2 of 2 members solved" in run.stdout
    saved = np.load(tmp_path / "lorenz.npz")
    for member, rho in enumerate((28, 27)):
        y, jacobian = lorenz_by_scipy(rho, range(11))
        np.testing.assert_allclose(saved["y"][member], y, rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(saved["jacobian"][member], jacobian, rtol=1e-6, atol=1e-6)
        assert f"{jacobian[-1, 2, 2]:.5g}"[:-1] in run.stdout


def test_failed_members_are_counted_by_cause(tmp_path):
    analysis = {"kind": "gradient", "loss": {"sum": "y"}}
    job = decay(ensemble={"values": {"k": [1, 1e9, None, 1e9]}}, analysis=analysis)
    assert "Stiff: 2 members" in command("run", "-", input=json.dumps(job)).stdout
    job["solver"] = {"method": "tsit5"}
    run = command("run", "-", "-o", tmp_path / "out.json", input=json.dumps(job))
    assert run.returncode == 0
    assert "2 of 4 members reached the step limit (status 2; the first is member 1)" in run.stdout
    assert "1 of 4 members had a parameter" in run.stdout
    assert json.loads((tmp_path / "out.json").read_text())["arrays"]["status"] == [0, 2, 5, 2]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run", "bad.json"], "error: outputs: unknown name 'yy'"),
        (["run", "absent.yaml"], "No such file"),
        (["run", "bad.json", "--out", "result.npy"], "Did you mean '.npz'?"),
        (["run", "bad.json", "--out", "absent/result.npz"], "a folder that exists"),
        (["run", "bad.json", "--out", "./bad.json"], "the job file itself"),
        (["admin", "usage", "--data-dir", "."], "There is no store"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(tmp_path, args, words):
    (tmp_path / "bad.json").write_text(json.dumps(decay(outputs=["yy"])))
    run = command(*args, cwd=tmp_path)
    assert run.returncode == 2
    assert words in run.stderr
    assert len(run.stderr.splitlines()) == 1


def test_engines():
    found = {engine["name"]: engine for engine in json.loads(command("engines", "--json").stdout)}
    assert found["fused"]["methods"] == [
        *("tsit5", "dop853", "taylor", "rodas4", "rodas5p"),
        *("euler", "milstein", "sra1"),
    ]
    assert found["diffrax"]["modes"] == ["forward", "adjoint"]


@pytest.mark.slow
def test_a_kernel_is_compiled_ahead_of_its_job(tmp_path):
    environment = os.environ | {"SENSEMBLE_CACHE_DIR": str(tmp_path)}
    for target in ("cuda", "cpu"):
        flags = "--target", target, "--out", tmp_path / target
        assert command("compile", LORENZ_FILE, *flags, env=environment).returncode == 0
    assert ".entry solve_members(" in (tmp_path / "cuda").read_text()
    assert b"solve_members" in (tmp_path / "cpu").read_bytes()
    kernels = set((tmp_path / "fused").iterdir())
    assert command("run", LORENZ_FILE, env=environment).returncode == 0
    assert set((tmp_path / "fused").iterdir()) == kernels


@pytest.mark.slow
def test_engines_check_names_each_place_and_fails_if_one_does(monkeypatch):
    places = [Place("fused", "cpu"), Place("fused", "gpu:99")]
    monkeypatch.setattr(calibration, "places", lambda: places)
    run = CliRunner().invoke(app, ["engines", "check"])
    passed, failed = run.output.splitlines()
    assert (run.exit_code, passed) == (1, "fused on cpu: passed")
    assert failed.startswith("fused on gpu:99: failed: solver.device: fused finds no gpu:99")


@pytest.mark.slow
def test_jobs_on_a_server(server, tmp_path):
    environment = os.environ | {"SENSEMBLE_API_KEY": "alpha-key", "SENSEMBLE_SERVER": server.url}

    def remote(*args):
        return command(*args, env=environment)

    assert "2 of 2 members solved" in remote("run", LORENZ_FILE, "--server", server.url).stdout
    job_id = remote("jobs", "submit", LORENZ_FILE).stdout.strip()
    assert remote("jobs", "fetch", job_id, "--out", tmp_path / "out.csv").returncode == 0
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + 2 * 11 * 3
    assert job_id in remote("jobs", "list", "--state", "succeeded").stdout
    assert remote("jobs", "cancel", server.client.submit(endless()).id).stdout == "cancelled\n"
    without_key = command("jobs", "list", "--server", server.url)
    assert (without_key.returncode, "valid key" in without_key.stderr) == (1, True)


@pytest.mark.slow
def test_admin_beside_a_running_server(start_server, tmp_path):
    server = start_server()
    done = server.client.submit(decay(keep=["y"])).wait()
    running = server.client.submit(endless())
    until(lambda: server.info(running)["phase"] == "solving")

    def admin(*args):
        return command("admin", *args, "--data-dir", server.data_dir).stdout

    usage = json.loads(admin("usage", "--json"))["local"]
    assert (usage["succeeded"], usage["running"], usage["tensors"]) == (1, 1, 1)
    assert running.id in admin("jobs", "--state", "running")
    assert admin("cancel", running.id) == "cancelled\n"
    until(lambda: server.worker().cpu_percent(0.3) < 20)

    admin("backup", tmp_path / "copy")
    assert admin("prune", "--job-days", 0, "--tensor-days", 0) == "Expired 2 jobs and 1 tensors.\n"
    with pytest.raises(sensemble.NotFoundError, match="expired"):
        done.result()
    restored = start_server(data_dir=tmp_path / "copy").client.job(done.id).result()
    np.testing.assert_allclose(restored["y"].ravel(), 2 * np.exp([-0.5, -1]))
