"""Bounds over a stretch hold the values and slopes that closed forms give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import Polynomial

from sensemble_solvers.symbolic.bounds import LENGTH, Motion, Stretch, spread
from sensemble_solvers.symbolic.derivatives import tangents
from sensemble_solvers.symbolic.graph import ONE, TIME, apply, evaluate, symbol, walk
from sensemble_solvers.symbolic.numeric import NUMPY_OPERATIONS
from sensemble_solvers.symbolic.parser import parse

P = symbol("input")


def values(roots, leaves):
    with np.errstate(all="ignore"):
        return evaluate(
            roots,
            lambda leaf: np.float64(leaves.get(leaf, leaf.number)),
            lambda node, args: NUMPY_OPERATIONS[node.op](*args),
        )


@pytest.mark.parametrize("p", [0, 4])
def test_a_derivative_with_a_guarded_product_is_bounded(p):
    """The slope of sqrt(p*t) is sqrt(p/t)/2, which the chain rule gives as 0 * inf at p = 0."""
    (slope,) = tangents([apply("sqrt", P * TIME)], {TIME: ONE})
    assert any(node.op == "guarded" for node in walk([slope]))
    stretch = Stretch(Motion([]), lambda: ONE, has_remainder=False)
    leaves, t = {P: p, TIME: 2, LENGTH: 1}, np.linspace(1, 2)
    for bounds, wanted in (
        (stretch.values(slope), np.sqrt(p / t) / 2),
        (stretch.slopes(slope), -np.sqrt(p / t**3) / 4),
    ):
        low, high = values(bounds, leaves)
        assert wanted.min() - 1 < low <= wanted.min() + 1e-12
        assert wanted.max() - 1e-12 <= high < wanted.max() + 1
    assert values([spread(slope, {TIME: ONE})], leaves) == pytest.approx([np.sqrt(p / 8) / 4])


X, Y = symbol("state", 0), symbol("state", 1)
SOURCES = [
    "2*x - y + t",
    "x*y - x^2",
    "(x - 1)^2 + (y - t)^2",
    "x^3 - t*x",
    "x/y",
    "1/(1 + y^2)",
    "y^-2",
    "exp(-x^2) + log(3 + y^2)",
    "sin(3*x)*cos(t)",
    "tan(x)",
    "tanh(x*y) + erf(t) - atan(y)",
    "cosh(x) - sinh(y)",
    "sqrt(1 + x^2)",
    "(1 + x^2)^y",
    "lgamma(0.5 + x^2)",
]
CUBICS = st.lists(st.integers(-20, 20), min_size=4, max_size=4).map(
    lambda c: Polynomial(np.array(c) / 10 + 1e-3)
)


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
@given(x=CUBICS, y=CUBICS, length=st.sampled_from([0.01, 0.3, 2]))
def test_bounds_hold_every_value_and_every_chord(source, x, y, length):
    """The states are cubics, so they have no remainder."""
    root = parse(source, "", {"x": X, "y": Y, "t": TIME})
    stretch = Stretch(Motion([X, Y]), lambda: ONE, has_remainder=False)
    leaves, t = {TIME: length, LENGTH: length}, np.linspace(0, length, 201)
    for at, path in enumerate((x, y)):
        for suffix, end in (("_before", 0), ("", length)):
            leaves[symbol(f"state{suffix}", at)] = path(end)
            leaves[symbol(f"slope{suffix}", at)] = path.deriv()(end)
    (along,) = values([root], {X: x(t), Y: y(t), TIME: t})
    chords = 200 * np.diff(along)
    for bounds, wanted in ((stretch.tight_values(root), along), (stretch.slopes(root), chords)):
        (low, high), rounding = values(bounds, leaves), 1e-9 * (1 + abs(along).max())
        assert not low > wanted.min() + rounding
        assert not high < wanted.max() - rounding
        assert np.isfinite([low, high]).all() or source in ("x/y", "y^-2", "tan(x)")
