"""What is kept between calls makes a job come sooner, and changes no bit of it."""

import copy
import json
import os
import threading
from functools import partial

import numpy as np
import pytest

import sensemble
from sensemble_solvers import execution, reruns
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.fused.targets.cpu import launcher
from sensemble_solvers.memo import Memo
from tests.jobs import DECAY, LORENZ, TIGHT, assert_same_arrays, decay


@pytest.fixture
def lowerings(monkeypatch):
    """The jobs that took the ordinary way."""
    jobs, lower = [], execution.lower
    monkeypatch.setattr(reruns, "_kept", Memo(64))
    monkeypatch.setattr(execution, "lower", lambda job: jobs.append(job) or lower(job))
    return jobs


def known(job):
    for _ in range(2):
        sensemble.run(job)
    return job


def test_other_numbers_need_no_lowering(lowerings):
    def job(k, y):
        return decay(model=DECAY | {"parameters": {"k": k}}, ensemble={"values": {"y": y}})

    known(job(0.5, [1, 2]))
    for k, y in ((0.7, [3, 4]), (2, np.array([5.0, -1]))):
        found = sensemble.run(job(k, y))["y"][..., 0]
        np.testing.assert_allclose(found, np.outer(y, np.exp(-k * np.array([1, 2]))), 1e-8)
    assert len(lowerings) == 2
    assert sensemble.run(job(1, [np.nan, 1]))["status"].tolist() == [5, 0]


def test_arrays_that_change_in_place_are_read_again(lowerings):
    k, times, seen = np.array([0.5, 1]), np.array([1.0, 2]), np.array([1.0, 1])
    analysis = {"kind": "gradient", "loss": {"sum": "(y - seen)^2"}, "data": {"seen": seen}}
    job = known(decay(ensemble={"values": {"k": k}}, time={"save": times}, analysis=analysis))
    for array in (k, times, seen):
        earlier = sensemble.run(job)
        kept = copy.deepcopy(earlier)
        array *= 1.5
        wanted = ((2 * np.exp(-np.outer(k, times)) - seen) ** 2).sum(axis=1)
        np.testing.assert_allclose(sensemble.run(known(job))["loss"], wanted, 1e-7)
        assert_same_arrays(earlier, kept)


def test_a_result_is_the_callers_to_change(lowerings):
    job = known(decay())
    first = sensemble.run(job)
    kept = copy.deepcopy(first)
    for array in first.values():
        array[...] = 9
    first.route.reasons.clear()
    first.labels.output.clear()
    again = sensemble.run(job)
    assert_same_arrays(again, kept)
    assert (again.route, again.labels.output) == (kept.route, ["y"])


def study(amount=100):
    """Weight is a constant covariate, and `f` one that changes, so it is no parameter inside."""
    cells = [(1, 0, amount, 1, 2, 1), (1, 1, 0, 0, 2, 3), (1, 2, 0, 0, 2, 3)]
    cells += [(2, 0, 50, 1, 4, 2), (2, 1, 0, 0, 4, 2), (2, 2, 0, 0, 4, 2)]
    names = ("ID", "TIME", "AMT", "EVID", "WT", "f")
    return [dict(zip(names, row, strict=True)) | {"DV": 1, "SITE": 7} for row in cells]


def dosed(records, k=0.5, gain=1, **fields):
    model = {
        "states": {"y": 0},
        "parameters": {"f": 9, "k": k, "WT": 9, "gain": gain},
        "definitions": {"seen": "gain*y/WT"},
        "equations": {"y": "-k*f*y"},
    }
    return {"model": model, "records": records, "outputs": ["seen"], "solver": TIGHT} | fields


def levels(amount=100, k=0.5, gain=1):
    exposure = np.reshape(k, (-1, 1)) * np.array([[1, 4], [2, 4]])
    return gain * np.array([[amount / 2], [50 / 4]]) * np.exp(-exposure)


def as_csv(rows):
    return "\n".join(",".join(map(str, row)) for row in (rows[0], *map(dict.values, rows)))


@pytest.fixture(params=["rows", "columns", "arrays", "frame", "job", "file", "job file"])
def form(request, tmp_path):
    """A function from the job's fields to the job, and one that changes the first dose in place."""
    rows, file = study(), tmp_path / "study.csv"
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    file.write_text(as_csv(rows))

    def rewrite(amount):
        before = file.stat()
        file.write_text(as_csv(study(amount)))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert file.stat().st_size == before.st_size

    def in_a_file(**fields):
        (tmp_path / "job.yaml").write_text(json.dumps(dosed({"file": "study.csv"}, **fields)))
        return tmp_path / "job.yaml"

    match request.param:
        case "file":
            return partial(dosed, {"file": {"path": file}}), rewrite
        case "job file":
            return in_a_file, rewrite
        case "rows":
            return partial(dosed, {"rows": rows}), partial(rows[0].__setitem__, "AMT")
        case "frame":
            frame = pytest.importorskip("pandas").DataFrame(columns)
            return partial(dosed, {"rows": frame}), partial(frame.loc.__setitem__, (0, "AMT"))
        case "job":
            records = sensemble.Job.model_validate(dosed({"rows": rows})).records
            return partial(dosed, records), partial(records.rows["AMT"].__setitem__, 0)
        case "arrays":
            columns = {name: np.array(cells) for name, cells in columns.items()}
            columns |= {"ID": columns["ID"].astype(str), "AMT": columns["AMT"].astype(object)}
    return partial(dosed, {"rows": columns}), partial(columns["AMT"].__setitem__, 0)


def test_records_are_lowered_twice_and_again_when_they_change(lowerings, form):
    job, change = form
    first = sensemble.run(job())
    sensemble.run(job())
    found = sensemble.run(job(k=0.25, gain=3))
    np.testing.assert_allclose(found["y"][..., 0], levels(k=0.25, gain=3), 1e-7)
    assert len(lowerings) == 2
    assert found.warnings == first.warnings
    assert "'SITE' is not used" in found.warnings[0]
    assert "'f' changes within a subject" in found.warnings[1]
    assert [*map(str, found.labels.member)] == ["1", "2"]
    change(200)
    for _ in range(3):
        np.testing.assert_allclose(sensemble.run(job())["y"][..., 0], levels(200), 1e-7)


def test_each_subject_may_come_with_other_values(lowerings):
    def job(k):
        analysis = {"kind": "gradient", "loss": {"sum": "(seen - DV)^2"}}
        return dosed({"rows": study()}, ensemble={"values": {"k": k}}, analysis=analysis)

    first = sensemble.run(job([0.25, 1]))
    known(job([1, 2]))
    again = sensemble.run(job([0.25, 1]))
    assert len(lowerings) == 2
    assert_same_arrays(again, first)
    np.testing.assert_allclose(again["loss"], ((levels(k=[0.25, 1]) - 1) ** 2).sum(axis=1), 1e-7)


def test_a_file_that_changes_as_it_is_read_leaves_nothing_stale(lowerings, tmp_path, monkeypatch):
    file, take_apart = tmp_path / "study.csv", reruns.take_apart
    job = dosed({"file": str(file)})

    def and_then_change(*args):
        file.write_text(as_csv(study()))
        request = take_apart(*args)
        file.write_text(as_csv(study(200)))
        return request

    monkeypatch.setattr(reruns, "take_apart", and_then_change)
    np.testing.assert_allclose(sensemble.run(known(job))["y"][..., 0], levels(), 1e-7)


def test_a_file_that_is_gone_or_a_pipe_is_not_taken_for_the_known_one(lowerings, tmp_path):
    (file := tmp_path / "study.csv").write_text(as_csv(study()))
    job = known(dosed({"file": str(file)}))
    assert reruns.take_apart(job) is None  # As on a server, which reads no path.
    file.unlink()
    with pytest.raises(sensemble.JobError, match="cannot read the file"):
        sensemble.run(job)
    os.mkfifo(file)
    threading.Thread(target=file.write_text, args=[as_csv(study(200))], daemon=True).start()
    np.testing.assert_allclose(sensemble.run(job)["y"][..., 0], levels(200), 1e-7)


def test_a_start_of_0_is_not_taken_for_one_that_is_left_out(lowerings):
    early = {"rows": [row | {"TIME": row["TIME"] - 1} for row in study()]}
    known(sensemble.Job.model_validate(dosed(early, time={"end": 1})))
    with pytest.raises(sensemble.JobError, match="Start no later"):
        sensemble.run(sensemble.Job.model_validate(dosed(early, time={"start": 0, "end": 1})))


@pytest.mark.slow
@pytest.mark.parametrize("use", ["forward", "adjoint", "loss", "shared"])
def test_pytorch_keeps_a_job_with_records(lowerings, use):
    torch = pytest.importorskip("torch")
    analysis = {"kind": "gradient", "loss": {"sum": "seen"}}
    analysis["mode"] = "adjoint" if use == "adjoint" else "forward"
    options = {"loss": {"loss": True}, "shared": {"shared": ["gain"]}}.get(use, {})
    job = dosed({"rows": study()}, analysis=analysis | ({"mode": "auto"} if options else {}))
    function = sensemble.torch.function(job, ["k"], **options)
    for turn in range(1, 5):
        before, rates, gain = len(lowerings), [0.1 * turn, 0.5], turn if use == "shared" else 1
        k = torch.tensor(rates, dtype=torch.float64, requires_grad=True)
        shared = [{"gain": torch.tensor(gain, dtype=torch.float64)}] * (use == "shared")
        function(k[:, None], *shared).sum().backward()
        wanted = -(levels(k=rates, gain=gain) * [[1, 4], [2, 4]]).sum(axis=1)
        np.testing.assert_allclose(k.grad, wanted, 1e-7)
    assert len(lowerings) == before


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["forward", "adjoint"])
@pytest.mark.parametrize("method", ["dop853", "taylor", "rodas5p"])
def test_no_bit_depends_on_the_lanes_or_on_what_ran_before(monkeypatch, mode, method):
    rho = np.linspace(5, 30, 37)

    def run(rows):
        return sensemble.run(
            {
                "model": LORENZ,
                "ensemble": {"values": {"rho": rho[rows]}},
                "time": {"save": [0.5, 1]},
                "analysis": {"kind": "gradient", "mode": mode, "loss": {"sum": "x*z"}},
                "solver": {"method": method},
            }
        )

    monkeypatch.setattr(ENGINES["fused"], "_kernels", Memo(64))
    monkeypatch.setattr(launcher, "_CODE_BYTES_A_SECOND", np.inf)  # Narrow kernels come at once.
    whole = run(slice(None))
    for rows in (slice(30, 31), slice(2, 3), slice(9, 10), slice(20, 21), slice(4, 7)):
        if hasattr(launcher._workspace, "_memory"):
            launcher._workspace._memory[: 1 << 20] = 255  # NaN, and -1.
        assert_same_arrays(run(rows), {n: a if n == "t" else a[rows] for n, a in whole.items()})


def test_the_ids_in_a_dataframes_index_count():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"TIME": [0, 1, 2, 3], "AMT": [5, 0, 7, 0]})
    job = {"model": {"states": {"y": 0}, "equations": {"y": 0}}, "records": {"rows": frame}}
    for ids, wanted in [([1, 1, 2, 2], [5, 7]), ([1, 1, 1, 1], [5, 12])]:
        frame.index = pandas.Index(ids, name="ID")
        for _ in range(3):
            assert sensemble.run(job)["y"].ravel().tolist() == wanted
