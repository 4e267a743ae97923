"""Correlated samples against the closed forms of a Gaussian copula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sensemble
from sensemble_solvers.analyses import lower

COLUMNS = {
    "a": {"normal": [1, 2]},
    "free": {"uniform": [0, 1]},
    "b": {"lognormal": [0, 0.5]},
    "c": {"uniform": [0, 1]},
    "d": {"loguniform": [1, np.e]},
}
PAIRS = {"a": {"b": 0.6, "c": 0.2}, "d": {"c": -0.7}}


def job(correlation, size=1 << 15, method="sobol", columns=COLUMNS, **parts):
    sample = {"size": size, "method": method, "distributions": columns, "correlation": correlation}
    parameters = dict.fromkeys(COLUMNS, 0) | {"w": [1, 2]}
    model = {"states": {"y": 0}, "parameters": parameters, "equations": {"y": "a"}}
    return {"model": model, "ensemble": {"sample": sample}, "time": {"end": 1}} | parts


def table(given, span=None):
    task = lower(sensemble.Job.model_validate(given))
    return task.member_blocks(span or slice(0, task.members.size))[0].array


@pytest.mark.parametrize("method", ["sobol", "lhs", "random"])
def test_the_correlations_are_the_copulas(method):
    a, free, b, c, d = (whole := table(job(PAIRS, method=method))).T
    found = np.corrcoef([a, np.log(b), c, np.log(d), free])
    wanted = np.eye(5)
    wanted[0, 1], wanted[0, 2] = 0.6, 0.2 * np.sqrt(3 / np.pi)
    wanted[2, 3] = 6 / np.pi * np.arcsin(-0.7 / 2)
    assert_allclose(np.triu(found), wanted, atol=4 / np.sqrt(len(a)))
    assert_allclose([a.std(), np.log(b).std(), c.std()], [2, 0.5, 12**-0.5], rtol=0.016)
    assert_array_equal(free, table(job(None, method=method))[:, 1])
    for span in (slice(7, 8), slice(1001, 1500)):
        assert_array_equal(table(job(PAIRS, method=method), span), whole[span])


def test_a_hypercube_keeps_a_point_in_each_stratum():
    c = table(job(PAIRS, 100, "lhs"))[:, 3]
    assert_array_equal(np.sort(np.floor(100 * c)), np.arange(100))


def test_a_matrix_means_what_pairs_do_and_may_name_entries():
    columns = {name: {"normal": [0, 1]} for name in ("a", "w[1]")}
    by_pairs = table(job({"w[1]": {"a": 0.5}}, 64, columns=columns))
    assert_array_equal(table(job([[1, 0.5], [0.5, 1]], 64, columns=columns)), by_pairs)
    free = table(job(None, 64, columns=columns))
    assert_allclose(by_pairs[:, 1], free @ [0.5, 0.75**0.5], atol=1e-14)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(
            (job(PAIRS, analysis={"kind": k}), "needs independent")
            for k in ("sobol", "morris", "dgsm")
        ),
        (job({"a": {"bb": 0.5}}), "'bb' is not drawn here. Did you mean 'b'"),
        (job({"a": {"b": 0.9, "c": 0.9}, "b": {"c": -0.9}}), "not possible"),
        (job([[1, 0], [0, 1]]), "each of the 5 names"),
        (job({"w": {"a": 0.5}}, columns=COLUMNS | {"w": COLUMNS["a"]}), "'w' is an array"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(sensemble.JobError, match=rf"ensemble\.sample\.correlation: .*{message}"):
        sensemble.run(given)
