"""Dosing records, against sums of exponentials."""

import csv

import numpy as np
import pytest

import sensemble
from sensemble_solvers.analyses import lower
from sensemble_solvers.analyses.selection import select
from sensemble_solvers.devices import Transfers
from sensemble_solvers.formats.job_file import read_job_file
from tests.dosing import rows
from tests.jobs import ROOT, TIGHT, one_state
from tests.public_data import DATA, needs
from tests.solvers.formats.sbml_models import sbml

EXAMPLE = ROOT / "examples" / "records.yaml"
MODEL = one_state("-k*y", 0, k=0.3)


@needs("theophylline.csv")
@pytest.mark.every_engine
def test_theophylline(way):
    with (DATA / "theophylline.csv").open() as file:
        table = list(csv.DictReader(file))

    def exact(subject, ka, clearance, volume):
        dose, *seen = (row for row in table if row["ID"] == str(subject))
        t, size = np.array([float(row["TIME"]) for row in seen]), volume * float(dose["WT"]) / 70
        k = clearance / size
        y = float(dose["AMT"]) / size * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))
        return y, ((y - [float(row["DV"]) for row in seen]) ** 2).sum()

    job, ka = read_job_file(EXAMPLE), np.linspace(0.5, 3, 12)
    job |= {"records": {"file": DATA / "theophylline.csv"}, "ensemble": {"values": {"ka": ka}}}
    job["analysis"]["mode"] = way.mode
    result = sensemble.run(job | {"solver": TIGHT | {"engine": way.engine, "method": way.method}})
    assert (result.labels.member, result.labels.wrt) == ([*range(1, 13)], ["ka", "CL", "V"])
    assert not result.warnings
    for at, own in enumerate(np.column_stack([ka, np.full((12, 2), [2.8, 32])])):
        np.testing.assert_allclose(result["y"][at, :, 0], exact(at + 1, *own)[0], 1e-7, 1e-10)
        wanted = [exact(at + 1, *(own + 1e-30j * by))[1].imag * 1e30 for by in np.eye(3)]
        np.testing.assert_allclose(result["gradient"][at], wanted, 1e-6)


@pytest.mark.parametrize("start", [0, -1000])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_row_order_breaks_ties(dtype, start):
    records = rows("""
        ID TIME AMT II ADDL
        a 0 . . .
        a 0 1 . .
        a 0 . . .
        a 720 . . .
        a 720 2 1 1
        a 720 . . .
        a 720 4 . .
        a 720 . . .
        a 721 . . .
        a 722 . . .
    """)
    result = sensemble.run(
        {
            "model": one_state(0, 0),
            "records": records,
            "time": {"start": start},
            "solver": {"dtype": dtype},
        }
    )
    assert result["y"].ravel().tolist() == [0, 1, 1, 3, 7, 7, 9]
    assert result["t"].tolist() == [[0, 0, 720, 720, 720, 721, 722]]


@pytest.mark.parametrize("seed", range(3))
def test_random_subjects_share_one_kernel(seed):
    rng, records, wanted = np.random.default_rng(seed), [], []
    for subject in range(9):
        own, level = [], []
        for at in rng.uniform(0, 20, rng.integers(0, 6)):
            rate, more = rng.choice([0, 2.0]), int(rng.integers(0, 4))
            own.append({"TIME": at, "AMT": 5, "RATE": rate, "II": 1.5, "ADDL": more, "EVID": 1})
        doses = [(r["TIME"] + 1.5 * n, r["RATE"]) for r in own for n in range(r["ADDL"] + 1)]
        for t in np.sort(rng.uniform(0, 30, 1 + subject)):
            own.append({"TIME": t, "EVID": 0})
            boluses = sum(5 * np.exp(-0.3 * (t - at)) for at, rate in doses if at < t and not rate)
            ends = [(at, min(t, at + 2.5)) for at, rate in doses if at < t and rate]
            level.append(
                boluses + sum(2 / 0.3 * np.diff(np.exp(-0.3 * (t - np.array(e))))[0] for e in ends)
            )
        records += [row | {"ID": subject} for row in sorted(own, key=lambda row: row["TIME"])]
        wanted.append(level + [np.nan] * (8 - subject))
    job = {"model": MODEL, "records": {"rows": records}, "solver": TIGHT}
    np.testing.assert_allclose(sensemble.run(job)["y"][..., 0], wanted, 1e-7, 1e-9)
    assert not sensemble.run(job | {"records": {"rows": records[1:]}}).timings.compile


def test_covariates_hold_their_previous_value_and_missing_data_add_no_loss(server):
    records = rows("""
        ID TIME EVID MDV DV wt AGE SEXX
        7 0 2 1 . 2 1 m
        3 1 0 0 1 . 5 f
        7 1 0 0 1 3 . m
        7 2 0 1 9 . . m
        3 2 0 0 . 4 . f
        7 3 0 0 1 5 . m
    """)
    analysis = {"kind": "gradient", "loss": {"sum": "y - DV"}}
    job = {"model": one_state("k*WT + AGE", 0, k=1, WT=1), "records": records, "analysis": analysis}
    result = server.client.run(job)
    assert (result.labels.member, result.labels.wrt) == ([7, 3], ["k"])
    np.testing.assert_allclose(result["y"][..., 0], [[3, 7, 11], [9, 18, np.nan]])
    np.testing.assert_allclose([result["loss"], result["gradient"][:, 0]], [[12, 8], [10, 4]])
    assert result.warnings[0] == "records: the column 'SEXX' is not used."
    assert "ID 7 are not together" in result.warnings[1]
    assert "'WT' changes within a subject" in result.warnings[2]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("rule", "weights", "areas"),
    [
        ("previous", [2, 4, 4, 10, 20, 1], [0, 2, 6, 14, 14, 34]),
        ("next", [2, 4, 10, 10, 20, 1], [0, 4, 14, 34, 34, 35]),
        ("linear", [2, 4, 6, 10, 20, 1], [0, 3, 8, 24, 24, 34.5]),
    ],
)
def test_a_covariate_between_rows(tmp_path, rule, weights, areas, dtype):
    (tmp_path / "r.txt").write_text("TIME WT\n0 2\n1 4\n2 .\n4 10\n4 20\n5 1")
    job = {"model": one_state("WT", 0, WT=1), "outputs": ["WT", "y"], "solver": {"dtype": dtype}}
    result = sensemble.run(job | {"records": {"file": tmp_path / "r.txt", "covariates": rule}})
    np.testing.assert_allclose(result["y"][0].T, [weights, areas], 200 * np.finfo(dtype).eps)
    assert not result.warnings


def test_comments_and_other_columns_of_data():
    records = rows("""
        C TIME AMT LNDV MDV
        . 0 8 . 1
        C 0 99 . 1
        . 1 . 2 0
        # 1 . 7 0
        . 2 . . 0
        . 3 . 5 1
        . 4 . 1 0
    """)
    analysis = {"kind": "gradient", "loss": {"sum": "y*LNDV"}}
    result = sensemble.run(
        {"model": one_state(0, 0, k=1), "records": records, "analysis": analysis}
    )
    assert (result["loss"].item(), result.warnings) == (8 * 3, [])


@pytest.mark.parametrize("growth", [{}, {"cell'": "1"}])
def test_an_sbml_model_gets_amounts_and_changing_covariates(growth):
    text = sbml({"S": 0}, {"k": 9}, {"R": ("S", None, "cell*k*S", {})}, growth)
    records = rows("TIME AMT k\n0 100 0.5\n1 . 0.25\n2 . .")
    job = {"model": {"sbml_text": text}, "records": records, "outputs": ["amount(S)"]}
    np.testing.assert_allclose(sensemble.run(job)["y"].ravel(), 100 * np.exp([-0.5, -0.75]), 1e-6)
    result = sensemble.run(job | {"records": records | {"covariates": "linear"}})
    np.testing.assert_allclose(result["y"].ravel(), 100 * np.exp([-0.375, -0.625]), 1e-6)


def test_the_example_as_a_jax_function():
    result = sensemble.run(EXAMPLE)
    y = sensemble.jax.function(EXAMPLE, ["ka"])(np.full((2, 1), 1.5))
    np.testing.assert_allclose(y, result["y"], 1e-3)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("SS", 1, "row 1: SS needs II"),
        ("SS", 99, r"SS is none of .* ignore: \[SS\]"),
        ("EVID", 3, "AMT is given, but EVID is not 1 or 4"),
        ("EVID", 5, "EVID is none of"),
        ("EVID", 0, "AMT is given, but EVID is not 1"),
        ("RATE", -2, "model.compartments: {y: {duration"),
        ("RATE", -3, "neither -1 nor -2"),
        ("ADDL", -5, "give SS 1"),
        ("ADDL", 2, "ADDL needs II"),
        ("CMT", 2, "its place from 1 to 1"),
        ("CMT", -1, "negative CMT"),
        ("TIME", 5, "row 2: TIME goes back from 5 to 1"),
        ("TIME", "08:30", "add a column DATE"),
        ("TIME", "8:75", "'8:75', which is no number and no time"),
        ("DATE", "1/2/24", "row 2: DATE is empty"),
        ("y", 1, "also a state"),
    ],
)
def test_refusals(column, value, words):
    given = [{"TIME": 0, "AMT": 1, column: value}, {"TIME": 1}]
    with pytest.raises(sensemble.JobError, match=words):
        sensemble.run({"model": MODEL, "records": {"rows": given}})


@pytest.mark.parametrize("rule", [None, "next", "linear"])
def test_an_output_reads_the_columns_of_its_own_row(rule):
    records = rows("""
        TIME AMT cmt DVID
        0 8 1 .
        1 . 2 1
        1 . 3 1
        1 . 2 2
        2 . 3 2
    """) | {"covariates": rule}
    model = one_state(0, 0) | {"definitions": {"seen": "where(CMT == 2, y, -y) * DVID"}}
    result = sensemble.run({"model": model, "records": records, "outputs": ["seen"]})
    assert (result["y"].ravel().tolist(), result.warnings) == ([8, -8, 16, -16], [])


def test_the_columns_at_the_observations_follow_a_selection():
    records = rows("ID TIME DV MDV cens\n1 1 5 0 1\n1 2 6 1 .\n2 1 7 0 0")
    task = lower(sensemble.Job(model=MODEL, records=records))
    seen = select(task, np.array([1, 0, 1]), Transfers()).origin.subjects.observed
    np.testing.assert_equal(seen("DV"), [[7, np.nan], [5, np.nan], [7, np.nan]])
    np.testing.assert_equal(seen("CENS")[:, 0], [0, 1, 0])
    assert np.isnan(seen("LIMIT")).all()


def test_an_index_column_and_censoring(tmp_path):
    (tmp_path / "r.csv").write_text(
        '"","TIME","AMT","EVID","DV","cens","LIMIT"\n"1",0,8,101,NA,NA,NA\n"2",1,0,0,3,NA,2\n'
        '"3",2,0,0,5,1,2\n'
    )
    analysis = {"kind": "gradient", "loss": {"sum": "y*where(CENS, LIMIT, DV)"}}
    job = {"model": one_state(0, 0, k=1), "records": {"file": tmp_path / "r.csv"}}
    result = sensemble.run(job | {"analysis": analysis})
    assert (result["loss"].item(), result.warnings) == (8 * (3 + 2), [])


def test_a_limit_on_no_observation_is_a_covariate():
    records = rows("TIME AMT LIMIT\n0 8 3\n1 . .\n2 . .")
    analysis = {"kind": "gradient", "loss": {"sum": "y*LIMIT"}}
    job = {"model": one_state(0, 0, k=1), "records": records, "analysis": analysis}
    assert sensemble.run(job)["loss"].item() == 2 * 8 * 3


@pytest.mark.parametrize(("last", "loss", "lost"), [(".", 3 + 5 + 3, 0), ("4", 3 + 4, 1)])
def test_a_limit_holds_for_its_subject_unless_it_changes(last, loss, lost):
    records = rows(f"TIME DV CENS LIMIT\n1 7 1 3\n2 5 0 .\n3 7 1 {last}")
    analysis = {"kind": "gradient", "loss": {"sum": "y*where(CENS, LIMIT, DV)"}}
    result = sensemble.run(
        {"model": one_state(0, 1, k=1), "records": records, "analysis": analysis}
    )
    assert result["loss"].item() == loss
    assert ["LIMIT is empty in 1 of" in line for line in result.warnings] == [True] * lost
