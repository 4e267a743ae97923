"""Job files as people save them."""

import json

import numpy as np
import pytest

import sensemble
from sensemble_solvers.formats.job_file import parse_job_bytes
from tests.jobs import decay

TEXT = """\
model:
  states: {no: 2, on: 0, null: 010}   # nitric oxide, and more
  parameters: {κ: 5e-1}
  equations: {no: -κ*no, on: "max(κ*no, 0)", null: 0}
time: {save: [1]}
outputs: [no, on, "null"]
solver: {rtol: 1e-9, max_steps: 1e5}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_words_and_numbers_mean_what_was_meant(tmp_path, encoding, newline):
    path = tmp_path / "job.yaml"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    left = 2 * np.exp(-0.5)
    np.testing.assert_allclose(sensemble.run(path)["y"][0, 0], [left, 2 - left, 10])


def test_json_with_tabs_and_text_in_place_of_a_path():
    assert sensemble.run(json.dumps(decay(), indent="\t"))["status"].tolist() == [0]
    assert sensemble.run(TEXT).labels.output == ["no", "on", "null"]


def test_anchors_and_merges():
    text = b"a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}\n"
    assert parse_job_bytes(text, "f")["b"] == {"x": 1, "y": 3}


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds 0 jobs"),
        (b"a: 1\n---\na: 2", "holds 2 jobs"),
        (b"a: 1\na: 2", "line 2: 'a' is given twice"),
        (b'{"a": 1, "a": 2}', "'a' is given twice"),
        (b"a:\n\tb: 1", "line 2, column 1"),
        (b"a: [1, 2", "Check the brackets"),
        (b"a: {y: max(a, b)}", "Put an expression with commas in quotes"),
        (b"wrt: [k, W[0, 1]]", "an index needs quotes"),
        (b"a: {k: 0,5}", "decimals with a point"),
        (b"a: 1\n# \xb5g", "line 2 is not UTF-8"),
        (b"a: \x01", "control characters"),
        (b"a: &x [*x]", "no anchor"),
        (b"a: " + b"[" * 50 + b"]" * 50, "32 levels"),
        (b'{"a": ' + b"[" * 200_000, "32 levels"),
        (LAUGHS.encode(), "aliases repeat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal(content, words):
    with pytest.raises(sensemble.JobError, match=words):
        parse_job_bytes(content, "job.yaml")


def test_a_missing_file(tmp_path):
    with pytest.raises(sensemble.JobError, match=r"cannot read the job file.*No such file"):
        sensemble.run(tmp_path / "none.yaml")


@pytest.mark.parametrize("indent", ["\t", "  \t"])
def test_a_tab_in_the_indentation_is_named(indent):
    with pytest.raises(sensemble.JobError, match=r"line 2.* indented with a tab"):
        sensemble.run(f"model:\n{indent}states: {{y: 1}}\n")
