"""The parser, the graph and the derivatives."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sensemble
from sensemble import JobError
from sensemble_solvers.symbolic.derivatives import cotangents, sparse_jacobian, tangents
from sensemble_solvers.symbolic.functions import FUNCTIONS
from sensemble_solvers.symbolic.graph import ONE, evaluate, number, substitute, symbols, walk
from sensemble_solvers.symbolic.numeric import NUMPY_OPERATIONS
from sensemble_solvers.symbolic.parser import parse
from tests.conformance import engine_params

A, B = symbols("input", 2)
NAMES = {"a": A, "b": B}


def value(expression, a=0.7, b=1.9):
    return substitute([expression], {A: number(a), B: number(b)})[0].number


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1*4", 2),
        ("2^-3^2", 2**-9),
        ("1/2/4", 0.125),
        ("1 - 2 - 3", -4),
        ("1e-3 + .5 + 2.", 2.501),
        ("3 > 2 > 1", 1),
        ("1 < 3 < 2", 0),
        ("not 1 > 2 and 0 or 0", 0),
        ("1 or 0 and 0", 1),
        ("(2 >= 2) + (2 != 2) + (1 <= 2) + (1 == 1)", 3),
        ("min(3, 1, 2) + max(3, 5)", 6),
        ("where(0, 1, 2) + sign(-3) + floor(-1.5) + ceil(1.2)", 1),
        ("cos(pi)\n+\t1", 0),
    ],
)
def test_meaning(source, wanted):
    assert parse(source, "f", {}).number == pytest.approx(wanted)


def test_a_name_hides_pi_but_not_a_function():
    assert value(parse("pi + exp*exp(0)", "f", {"pi": A, "exp": B})) == 0.7 + 1.9


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("a + bb", "unknown name 'bb' at column 5. Did you mean 'b'?"),
        ("sqr(a)", "unknown function 'sqr' at column 1. Did you mean 'sqrt'?"),
        ("a(b + 1)", "To multiply, write a*(...)"),
        ("2a", "unexpected 'a' at column 2. An operator such as *"),
        ("(a + b", "there is no ) for the ( at column 1"),
        ("a + b)", "unexpected ')' at column 6"),
        ("a +", "the expression ends at column 4"),
        ("", "the expression ends at column 1"),
        ("exp(a, b)", "exp has 2 argument(s) at column 1. Give it 1."),
        ("np.exp(a)", "write exp(x) and transpose(W), not np.exp(x)"),
        ("a if b else 0", "where(condition, a, b)"),
        ("0,5*a", "decimals with a point"),
        ("a \N{MINUS SIGN} b", "plain minus sign"),
        ("1e999", "beyond float64"),
        ("__import__('os')", "at column 12"),
        ("(" * 101 + "a" + ")" * 101, "limit of 100 levels"),
        ("-" * 5000 + "a", "limit of 100 levels"),
        ("a^" * 5000 + "a", "limit of 100 levels"),
        ("a or a and a < a + a * (" * 101, "limit of 100 levels"),
        ("a+" * 50_001, "limit is 100,000"),
    ],
    ids=lambda text: text[:20],
)
def test_refusal(source, words):
    with pytest.raises(JobError) as refusal:
        parse(source, "field", NAMES)
    assert refusal.value.field == "field"
    assert words in str(refusal.value)


@given(st.text("ab t1.e+-*/^(),<=!&σ²\0", max_size=12))
def test_any_text_is_parsed_or_refused(source):
    try:
        assert parse(source, "f", NAMES).kinds <= {"input", "time"}
    except JobError as refusal:
        assert "column" in refusal.reason  # noqa: PT017


def test_subexpressions_are_shared_and_long_sums_need_no_recursion():
    assert len(walk([parse("sin(a*b) + sin(a*b)*(a*b)", "f", NAMES)])) == 6
    total = parse("+".join(["a*b"] * 20_000), "f", NAMES)
    assert value(tangents([total], {A: ONE})[0], b=2) == 40_000


def smooth_calls():
    """A call of every smooth function, with mpmath's version of it."""
    own = {"abs": abs, "log2": lambda x: mpmath.log(x, 2), "pow": mpmath.power, "min": min}
    own |= {"max": max, "ndtr": mpmath.ncdf, "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x))}
    own |= {"lgamma": mpmath.loggamma, "mod": mpmath.fmod, "relu": lambda x: max(x, 0)}
    own |= {"softplus": lambda x: mpmath.log1p(mpmath.exp(x))}
    for name, function in FUNCTIONS.items():
        if name in ("where", "sign", "floor", "ceil"):
            continue
        exact = own.get(name) or getattr(mpmath, name.replace("arc", "a"))
        if function.arity == 2:
            yield f"{name}(a, b)", exact
        elif name.replace("arc", "a") in ("acosh", "asec", "acsc", "acoth"):
            yield f"{name}(a*b)", lambda a, b, exact=exact: exact(a * b)
        else:
            yield f"{name}(a/b)", lambda a, b, exact=exact: exact(a / b)


CALLS = dict(smooth_calls())


def exact_with_slopes(source):
    with mpmath.workdps(30):
        orders = ((0, 0), (1, 0), (0, 1))
        return [float(mpmath.diff(CALLS[source], (0.7, 1.9), order)) for order in orders]


@pytest.mark.parametrize("source", CALLS)
def test_derivatives_forward_and_reverse(source):
    expression, (wanted, *slopes) = parse(source, "f", NAMES), exact_with_slopes(source)
    assert value(expression) == pytest.approx(wanted)
    assert [value(tangents([expression], {x: ONE})[0]) for x in (A, B)] == pytest.approx(slopes)
    assert list(map(value, cotangents([expression], [ONE], [A, B]))) == pytest.approx(slopes)


@pytest.mark.parametrize("engine", engine_params())
def test_every_function_on_every_engine(engine):
    wanted = {source: exact_with_slopes(source) for source in CALLS} | {
        "sign(a - b) + floor(b) + ceil(a) + (a <= b) + (a >= b)": [2, 0, 0],
        "where(a < b and not a == b or a > b, a, b) + (a != b)": [1.7, 1, 0],
    }
    definitions = {f"f{at}": source for at, source in enumerate(wanted)}
    model = {"states": {"s": 0}, "parameters": {"a": 0.7, "b": 1.9}, "equations": {"s": 0}}
    result = sensemble.run(
        {
            "model": model | {"definitions": definitions},
            "time": {"end": 1},
            "outputs": list(definitions),
            "analysis": {"kind": "jacobian"},
            "solver": {"engine": engine},
        }
    )
    found = np.column_stack([result["y"][0, 0], result["jacobian"][0, 0]])
    np.testing.assert_allclose(found, list(wanted.values()), rtol=1e-12, atol=1e-14)


def forward(expression, by):
    return tangents([expression], {by: ONE})[0]


def reverse(expression, by):
    return cotangents([expression], [ONE], [by])[0]


def sparse(expression, by):
    return sparse_jacobian([expression], [by]).get((0, 0), number(0))


@pytest.mark.parametrize("second", [forward, reverse, sparse])
@pytest.mark.parametrize("first", [forward, reverse, sparse])
@pytest.mark.parametrize(
    ("source", "by", "wanted"),
    [
        ("a*a", A, 2),
        ("sqrt(1 + a^2)", A, 1),
        ("sqrt(1 + a*b)", B, 0.5),
        ("asin(a*a)*exp(a)", A, 2),
        ("atan2(a*a, 2) + 1/(1 + exp(a*a))", A, 0.5),
        ("(1 + a*a)^(b + 0.3)", A, 0.6),
        ("a*a + 1/(1 + exp(1000 + a))", A, 2),
        ("a*a + where(a > 1, sqrt(a - 1), 0)", A, 2),
        ("a*a*(1 + sqrt(b))", A, 2),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_second_derivatives_where_a_factor_is_zero(source, by, wanted, first, second):
    found = second(first(parse(source, "f", NAMES), A), by)
    assert at_origin(found) == pytest.approx(wanted)


def test_a_fourth_derivative_at_zero():
    found = parse("sqrt(1 + a^2)", "f", NAMES)
    for differentiate in (reverse, forward, forward, reverse):
        found = differentiate(found, A)
    assert at_origin(found) == pytest.approx(-3)


def at_origin(expression):
    with np.errstate(all="ignore"):
        return evaluate(
            [expression],
            lambda leaf: np.float64(leaf.number or 0),
            lambda node, args: NUMPY_OPERATIONS[node.op](*args),
        )[0]


@pytest.mark.parametrize(("n", "slope"), [(0, 0), (0.5, math.inf), (1, 1), (2.5, 0)])
def test_slope_of_a_power_at_zero(n, slope):
    assert value(tangents([A**B], {A: ONE})[0], a=0, b=n) == slope
