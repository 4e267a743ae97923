"""Every case, on every engine, in each of its modes."""

import pytest

import sensemble
from tests.conformance import (
    MODES,
    as_vjp,
    assert_meets,
    engine_params,
    load_cases,
    ordinary_methods,
    with_settings,
)

CASES = load_cases("core") | load_cases("stiff") | load_cases("jumps") | load_cases("traps")
CASES |= load_cases("arrays") | load_cases("second") | load_cases("population")
STIFF = {
    *load_cases("stiff"),
    *("fast-exchange-in-float32", "fast-start-on-unix-time"),
    *("saturated-enzyme", "saturated-enzyme-jacobian"),
}
OF_OTHER_KINDS = load_cases("equations")
DECLINED = {"fused": [], "diffrax": ["algebraic-from-a-guess", "delayed-feedback"]}
DECLINED["diffeqgpu"] = DECLINED["diffrax"] + [name for name in OF_OTHER_KINDS if "steady" in name]
ANSWERED = {name: case for name, case in CASES.items() if "expect" in case}
REFUSED = {name: case for name, case in CASES.items() if "error" in case}
ON_DIFFRAXS_ADJOINT = {
    *("at-equilibrium", "failed-member-masked-out", "initial-value-and-output-from-parameters"),
    *("integral-loss", "loss-with-missing-data", "power-of-zero", "rejected-step-in-the-adjoint"),
    *("save-times-per-member", "robertson-sensitivities", "bounce", "dose-after-a-lag"),
    *("switch-at-first-trace", "daily-peak-for-a-year", "tank-drains"),
}
"""One for each thing that it must get right, since each takes ten seconds to compile."""
TRAPS_ON_DIFFRAX = {
    *("switch-at-first-trace", "daily-peak-for-a-year", "tank-drains", "three-roots-in-a-step"),
    *("bell-in-time-over-a-level", "long-step-after-a-dose", "denominator-crosses-harmlessly"),
    *("fast-exchange-in-float32", "fast-start-on-unix-time", "saturated-enzyme-jacobian"),
    "smooth-source-along-a-path",
}
"""One for each kind of trap, likewise."""
TRAPS = load_cases("traps").keys()
SPARED_TRAPS = TRAPS - TRAPS_ON_DIFFRAX
LIKE_OTHERS_ON_DIFFRAX = {
    *("awkward-names-and-precedence", "reactions", "lorenz-jacobian", "vector-jacobian-product"),
    *("robertson-to-1e11", "only-some-members-are-stiff", "infusion", "stop"),
}
"""They differ from other cases only before the engine, or other tests give diffrax the same."""
SIBLINGS = ("dop853", "rodas4")
"""Other tableaus for the steppers of tsit5 and rodas5p. Their adjoints get only these cases."""
ON_SIBLINGS_ADJOINTS = {*load_cases("core"), *STIFF, "bounce", "dose-after-a-lag", "tank-drains"}
OPTIMISED_BY_XLA = {
    *(("bounce", "forward"), ("three-roots-in-a-step", "forward"), ("power-of-zero", "adjoint")),
    *(("fast-exchange-in-float32", "forward"), ("fast-start-on-unix-time", "forward")),
}
"""Roots, zeros and cancellation, which XLA could spoil by fusing or reordering arithmetic."""


def is_jacobian(case):
    return case["job"]["analysis"]["kind"] == "jacobian"


def slow_if_a_traps_adjoint(name, param):
    return [pytest.mark.slow] * (name in TRAPS and "adjoint" in param.values)


@pytest.mark.parametrize(
    ("name", "engine", "mode"),
    [
        pytest.param(
            name, *param.values, marks=[*param.marks, *slow_if_a_traps_adjoint(name, param)]
        )
        for name, case in ANSWERED.items()
        for param in MODES
        if param.values[1] == "forward" or case["job"]["analysis"]["kind"] != "solve"
    ],
)
def test_answer(name, engine, mode, request):
    case = ANSWERED[name]
    is_spared = (engine, mode) == ("diffrax", "adjoint") and name not in ON_DIFFRAXS_ADJOINT
    is_spared |= engine == "diffrax" and name in SPARED_TRAPS | LIKE_OTHERS_ON_DIFFRAX
    if is_spared and not request.config.getoption("all_ways"):
        pytest.skip("diffrax is slow to compile: --all-ways runs it on every case")
    if engine == "diffrax" and (name, mode) in OPTIMISED_BY_XLA:
        request.getfixturevalue("optimised")
    if mode == "adjoint" and is_jacobian(case):
        case = as_vjp(case)
    result = sensemble.run(with_settings(case["job"], {"engine": engine}, mode=mode))
    assert (result.route.engine, result.route.mode or "forward") == (engine, mode)
    assert_meets(result, case)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [
        (name, method)
        for name, case in ANSWERED.items()
        for method in ordinary_methods("fused")
        if "method" not in case["job"].get("solver", {})
        and (name not in STIFF or method.startswith("rodas"))
    ],
)
def test_each_method_of_fused_which_is_quick_to_compile(name, method, request):
    case = ANSWERED[name]
    has_adjoint = method not in SIBLINGS or name in ON_SIBLINGS_ADJOINTS
    has_adjoint |= request.config.getoption("all_ways")
    for mode in ("forward", "adjoint") if has_adjoint else ("forward",):
        form = as_vjp(case) if mode == "adjoint" and is_jacobian(case) else case
        job = with_settings(form["job"], {"engine": "fused", "method": method}, mode=mode)
        if (name, method) == ("tank-drains", "taylor"):  # A stated limit, which `auto` avoids.
            assert sensemble.run(job)["status"].tolist() == [2]
        else:
            assert_meets(sensemble.run(job), form)


@pytest.mark.parametrize(
    ("name", "engine", "mode"),
    [
        pytest.param(name, *param.values, marks=param.marks)
        for name in OF_OTHER_KINDS
        for param in MODES
        if param.values[1] == "forward" or is_jacobian(OF_OTHER_KINDS[name])
    ],
)
def test_another_kind_of_equation_is_answered_or_declined(name, engine, mode):
    case = as_vjp(OF_OTHER_KINDS[name]) if mode == "adjoint" else OF_OTHER_KINDS[name]
    job = with_settings(case["job"], {"engine": engine}, mode=mode)
    if name in DECLINED[engine] or (name, mode) == ("delayed-feedback", "adjoint"):
        with pytest.raises(sensemble.JobError, match=r"has no (method for|adjoint)"):
            sensemble.run(job)
    elif (engine, mode) != ("diffrax", "adjoint") or name == "steady-with-a-conserved-sum":
        assert_meets(sensemble.run(job), case)
    else:
        pytest.skip("diffrax's adjoint is slow to compile")


@pytest.mark.parametrize("engine", engine_params())
@pytest.mark.parametrize("name", REFUSED)
def test_refusal(name, engine):
    with pytest.raises(sensemble.JobError) as refusal:
        sensemble.run(with_settings(REFUSED[name]["job"], {"engine": engine}))
    for word in REFUSED[name]["error"]:
        assert word in str(refusal.value)
