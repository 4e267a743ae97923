"""Tables as people save them give the clean file's result, or say what is unclear."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import sensemble
from sensemble_solvers.formats.results import FORMATS, Source
from tests.jobs import decay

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
    "pandas index": b",k,y\na,0.5,1200.5\nb,0.125,2\n",
}


def members(path, **more):
    return sensemble.run(decay(ensemble={"file": path, **more}))


def assert_clean(result, ids=("a", "b")):
    np.testing.assert_allclose(result["y"][:, 0, 0], Y * np.exp(-K), 1e-8)
    assert tuple(result.labels.member) == ids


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
        [None, "a", 0.5, 1200.5],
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
