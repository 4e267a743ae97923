"""Tables as people save them give the clean file's result, or say what is unclear."""

import csv
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import sensemble
from sensemble._jobs import as_job
from sensemble_solvers.formats.result_source import Source
from sensemble_solvers.formats.results import FORMATS
from tests.jobs import decay, one_state

K, Y = np.array([0.5, 0.125]), np.array([1200.5, 2])
CLEAN = "id,k,y\na,0.5,1200.5\nb,0.125,2\n"
TEXTS = {
    "clean": CLEAN.encode(),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode(),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "spaces": b"# id   k      y\n  a  0.5  1200.5\n  b  .125  2\n",
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "semicolons": b"sep=;\nid;k;y\na;0,5;1.200,5\nb;0,125;2\n",
    "quoted commas": b'"id","k","y"\n"a","0,5","1200,5"\n"b","1,25E-01","2"\n',
    "thousands": b'id,k,y\na,0.5,"1,200.5"\nb,1.25D-1,2\n',
    "titles": b"Gr\xf6\xdfe, 2024,,\n,,\n\n ID , K,Y,\na, 0.5 ,1200.5,\n,,\nb,0.125,2\n\n",
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "units": "id,k (1/h),Y[µg/(kg h)]\na,0.5,1200.5\nb,0.125,2\n".encode("cp1252"),
    "units and spaces": b"id k (1/h) y [mg per L]\na 0.5 1200.5\nb 0.125 2\n",
    "R": b'"k" "y"\n"a" 0.5 1200.5\n"b" 0.125 2\n',
    "R with ids": b'"id" "k" "y"\n"1" "a" 0.5 1200.5\n"7" "b" 0.125 2\n',
    "R without row names": b'"id" "k" "y"\n"a" 0.5 1200.5\n"b" 0.125 2\n',
    "R without quotes": b"id k y\n1 a 0.5 1200.5\n2 b 0.125 2\n",
    "R with tabs": b"k\ty\na\t0.5\t1200.5\nb\t0.125\t2\n",
    "R with commas": b'"k","y"\n"a",0.5,1200.5\n"b",0.125,2\n',
    "R with decimal commas": b'"k" "y"\r\n"a" 0,5 1200,5\r\n"b" 0,125 2\r\n',
    "code fence": f"```csv\n{CLEAN}```\n".encode(),
    "pandas index": b",k,y\na,0.5,1200.5\nb,0.125,2\n",
}


def members(path, **more):
    return sensemble.run(decay(ensemble={"file": path, **more}))


def assert_clean(result, ids=("a", "b")):
    np.testing.assert_allclose(result["y"][:, 0, 0], Y * np.exp(-K), 1e-8)
    assert (tuple(result.labels.member), result.warnings) == (ids, [])


@pytest.mark.parametrize("name", TEXTS)
def test_text(tmp_path, name):
    (tmp_path / "members.csv").write_bytes(TEXTS[name])
    assert_clean(members(tmp_path / "members.csv"))


def test_other_formats(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for row in (
        [],
        [None, "Members"],
        [None, "id", "k ", "y"],
        [None, "a", 0.5, "1\N{NO-BREAK SPACE}200.5"],
        [None, "b", "0.125", 2],
    ):
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    book.save(tmp_path / "m.xlsx")
    pd.DataFrame({"k": K, "y": Y}, index=["a", "b"]).to_parquet(tmp_path / "m.parquet")
    np.savez(tmp_path / "m.npz", id=["a", "b"], k=K, y=Y)
    np.save(tmp_path / "m.npy", np.column_stack([Y, K]))
    for ending in ("xlsx", "parquet", "npz"):
        assert_clean(members(tmp_path / f"m.{ending}"))
    assert_clean(members(tmp_path / "m.npy", columns=["y", "k"]), (0, 1))
    with pytest.raises(sensemble.JobError, match="without names"):
        members(tmp_path / "m.npy")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kk,y\n1,2", "unknown column 'kk'. Did you mean 'k'?"),
        ("k,K\n1,2", "both stand for k"),
        ("k,y\n1,2\n3,", "row 3: 'y' has no value"),
        ("k,y\n1/h,mg\n1,2", "row 2: 'k' is '1/h', which is no number"),
        ("k,y\n0,5,2", "row 2 has more cells"),
        ("k,y\n1,5,2\n2,5,2", "row 2 has more cells"),
        ("k y\n0.5 2 7", "row 2 has more cells"),
        ('k,y\n"0,5","2","7"', "row 2 has more cells"),
        ("rate constant\n1\n2", "unknown column 'rate constant'"),
        ("k (mean),k (SD)\n1,2", "both stand for k"),
        ('"k" "y"\n"1" 1 2\n"2" NA 2', "row 3: 'k' has no value"),
        ("k\ty\n1,250\t2", "'1,250' the mark may group thousands"),
        ("k;y\n1.250;2", "'1.250' the mark may group thousands"),
        ("k;y\n0,5;0.5", "use different marks"),
        ("id,k\n1,1\n1,2", "the id 1 comes twice"),
        ("id,k\na,1\nTotal,1", "row 3: 'Total' looks like a summary"),
        ("1,2\n3,4", "unknown column"),
        ("k,y\n", "no rows"),
        ("", "empty"),
        ("PK\x03\x04 broken", "cannot read it as a table"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, words):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(sensemble.JobError) as refusal:
        members(tmp_path / "m.csv")
    assert (refusal.value.field, words in refusal.value.reason) == ("ensemble.file", True)


def test_options_settle_it(tmp_path):
    (tmp_path / "m.csv").write_text("k\ty\tnote\n1,250\t2\tx")
    result = members({"path": tmp_path / "m.csv", "decimal": ",", "ignore": ["Note"]})
    np.testing.assert_allclose(result["y"][0, 0], 2 * np.exp(-1.25))
    (tmp_path / "m.csv").write_text("k\n0,5\n2")
    np.testing.assert_allclose(members(tmp_path / "m.csv")["y"][:, 0, 0], 2 * np.exp([-0.5, -2]))


@pytest.mark.parametrize(
    ("text", "k"),
    [
        ("k (1/h)\n0.5\n2", [0.5, 2]),
        ("k (1/h)\n0,5\n2", [0.5, 2]),
        ('"k"\n"1" 0.5\n"2" 2', [0.5, 2]),
        ("k\n1 0.5\n2 2", [0.5, 2]),
        ('k\n"1,200.5"\n"15,000"', [1200.5, 15000]),
        ("k\n1.200,5\n15.000", [1200.5, 15000]),
        ("k\n1 200\n2 300", [1200, 2300]),
    ],
)
def test_one_column(tmp_path, text, k):
    (tmp_path / "m.txt").write_text(text)
    assert as_job(decay(ensemble={"file": tmp_path / "m.txt"})).ensemble.values["k"].tolist() == k


def test_names_in_quotes_keep_their_spaces(tmp_path):
    (tmp_path / "m.txt").write_text('"k" "y"\n"Mazda RX4" 0.5 1200.5\n"a \\"b\\"" 0.125 2\n')
    assert_clean(members(tmp_path / "m.txt"), ("Mazda RX4", 'a "b"'))


def test_an_encoding_is_named_or_warned_of(tmp_path, server):
    path, ids = tmp_path / "m.csv", ("Dvořák", "b")
    path.write_bytes(CLEAN.replace("a,", "Dvořák,").encode("cp1250"))
    assert_clean(members({"path": path, "encoding": "windows-1250"}), ids)
    for run in (sensemble.run, server.client.run):
        (warning,) = run(decay(ensemble={"file": path})).warnings
        assert "encoding is ambiguous. As Windows-1252, row 2 has 'Dvoøák'" in warning
    with pytest.raises(sensemble.JobError, match="row 2: it is not in the encoding utf-8"):
        members({"path": path, "encoding": "utf-8"})
    with pytest.raises(sensemble.JobError, match=r"file\.encoding: 'base64' is unknown"):
        members({"path": path, "encoding": "base64"})
    path.write_bytes(CLEAN.replace("a,", "Søren,").encode("cp1252"))
    assert members(path).labels.member == ["Søren", "b"]
    path.write_bytes(CLEAN.replace("a,", "Dvořák,").encode("utf-8-sig"))
    assert_clean(members({"path": path, "encoding": "utf-8"}), ids)


@pytest.mark.parametrize(
    ("stored", "is_calculated", "loss"),
    [
        ("><f>1+2</f><v/>", False, None),
        ("><f>1+2</f><v>0</v>", False, None),
        ("><f>1+2</f>", True, None),
        ("><f>1+2</f><v>3</v>", True, 4),
        ("><f>1-1</f><v>0</v>", True, 1),
        (' t="str"><f>""</f><v></v>', True, 1),
    ],
)
def test_a_formula_gives_its_stored_value_or_is_refused(tmp_path, stored, is_calculated, loss):
    book, written, path = openpyxl.Workbook(), io.BytesIO(), tmp_path / "d.xlsx"
    for row in (["time", "seen", "note"], [1, 1, "=A2"], [2, "=1+2"]):
        book.active.append(row)
    book.calculation.fullCalcOnLoad = not is_calculated
    book.save(written)
    with zipfile.ZipFile(written) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            cell = f'<c r="B3"{stored}</c>'.encode()
            new.writestr(name, re.sub(rb'<c r="B3".*?</c>', cell, old.read(name)))
    data = {"file": {"path": path, "ignore": ["note"]}}
    job = decay(time={}, analysis={"kind": "gradient", "loss": {"sum": "seen"}, "data": data})
    if loss:
        assert sensemble.run(job)["loss"].item() == loss
    else:
        with pytest.raises(sensemble.JobError, match="row 3: the formula in B3 has no stored"):
            sensemble.run(job)


def test_records_and_curves_from_r_count_rows_as_the_file_does(tmp_path, server):
    (tmp_path / "u.txt").write_text('"time (h)" "u"\n"1" 0 1\n"2" 4 3\n')
    model = one_state("u", 0) | {"inputs": {"u": {"file": tmp_path / "u.txt"}}}
    job = {"model": model, "records": {"file": tmp_path / "r.txt"}}
    text = 'A study\n\n"ID" "TIME" "AMT" "DV"\n"1" 1 0 5 NA\n"2" 1 2 NA 1\n'
    (tmp_path / "r.txt").write_text(text)
    result = sensemble.run(job)
    assert (result["y"].item(), result.warnings) == (pytest.approx(5 + 2 + 1), [])
    (tmp_path / "r.txt").write_text(text + '"3" 1 1 NA 1\n')
    for run in (sensemble.run, server.client.run):
        with pytest.raises(sensemble.JobError, match="row 6: TIME goes back"):
            run(job)


def test_data_and_inputs_beside_the_job_file(tmp_path):
    (tmp_path / "u.csv").write_text("Time;U\n0;1\n1;\n4;3\n")
    (tmp_path / "seen.csv").write_text("ID,time,Seen\nq,2,1\np,1,1\np,4,NA\np,2,0\n")
    (tmp_path / "m.csv").write_text("id,k\np,1\nq,2\n")
    (tmp_path / "job.yaml").write_text(
        "model: {states: {y: 0}, parameters: {k: 1}, equations: {y: k*u},"
        " inputs: {u: {file: u.csv}}}\n"
        "ensemble: {file: m.csv}\n"
        "analysis: {kind: gradient, loss: {sum: (y - seen)^2}, data: {file: seen.csv}}"
    )
    result = sensemble.run(tmp_path / "job.yaml")  # y = k (t + t^2/4)
    np.testing.assert_array_equal(result["t"], [[1, 4, 2], [2, np.nan, np.nan]])
    np.testing.assert_allclose(result["loss"], [0.25**2 + 3**2, 5**2])
    (tmp_path / "seen.csv").write_text("time,sen\n1,1")
    with pytest.raises(sensemble.JobError, match="Did you mean 'seen'"):
        sensemble.run(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("0,\n1,", "'u' has no value at all"),
        ("0,1\n1,inf", "row 3: a"),
        ("1,1\n0,1", "row 3: 'time'"),
    ],
)
def test_a_curve_names_its_own_fault(tmp_path, rows, words):
    (tmp_path / "u.csv").write_text(f"time,u\n{rows}")
    with pytest.raises(sensemble.JobError, match=words):
        as_job(decay(model=one_state("u", 0) | {"inputs": {"u": {"file": tmp_path / "u.csv"}}}))


def test_ids_come_back_in_every_format_and_are_safe_in_a_spreadsheet(server):
    ids = ["=1+1", "-x", 'a,"b"', *map(str, range(297))]
    job = decay(ensemble={"values": {"k": np.linspace(0, 1, 300)}, "ids": ids})
    here, remote = sensemble.run(job), server.client.submit(job)
    assert here.labels.member == remote.result().labels.member == ids
    assert remote.result(members=range(290, 292)).labels.member == ["287", "288"]
    assert (
        here.to_pandas()["member"].tolist()[::2]
        == here.to_xarray()["member"].values.tolist()
        == ids
    )
    url = f"/v1/jobs/{remote.id}/result"
    assert server.http.get(url).json()["labels"]["member"] == ids
    assert (
        pd.read_parquet(io.BytesIO(server.http.get(f"{url}?format=parquet").content))["member"][0]
        == "=1+1"
    )
    text = server.http.get(f"{url}?format=csv").text
    assert text.encode() == b"".join(FORMATS["csv"].write(Source.of(here)))
    assert [row["member"] for row in csv.DictReader(io.StringIO(text))][:6:2] == [
        "'=1+1",
        "'-x",
        'a,"b"',
    ]


@pytest.mark.parametrize(
    "text",
    [
        '"W[0, 1]",k [1],"W[1, 0]"\n1,2,3\n',
        "W[0, 1],k,w[1,0] (1/h)\n1,2,3\n",
        "W[0, 1] k W[1, 0]\n1 2 3\n",
        "W[0,1];k;W [1, 0]\n1;2;3\n",
    ],
)
def test_a_header_may_name_an_entry(text, tmp_path):
    (tmp_path / "members.csv").write_text(text)
    job = decay(ensemble={"file": tmp_path / "members.csv"})
    job["model"] = job["model"] | {"parameters": {"k": 1, "W": np.eye(2)}}
    values = {name: column.tolist() for name, column in as_job(job).ensemble.values.items()}
    assert list(values.items()) == [("W[0, 1]", [1]), ("k", [2]), ("W[1, 0]", [3])]
