"""Every core case, on every engine, in each of its modes."""

import pytest

import sensemble
from tests.conformance import MODES, as_vjp, assert_meets, engine_params, load_cases, with_settings

CASES = load_cases("core")
ANSWERED = {name: case for name, case in CASES.items() if "expect" in case}
REFUSED = {name: case for name, case in CASES.items() if "error" in case}


def is_jacobian(case):
    return case["job"]["analysis"]["kind"] == "jacobian"


@pytest.mark.parametrize(("engine", "mode"), MODES)
@pytest.mark.parametrize("name", ANSWERED)
def test_answer(name, engine, mode):
    case = ANSWERED[name]
    if mode == "adjoint" and is_jacobian(case):
        case = as_vjp(case)
    result = sensemble.run(with_settings(case["job"], {"engine": engine}, mode=mode))
    assert (result.route.engine, result.route.mode) == (engine, mode)
    assert_meets(result, case)


@pytest.mark.parametrize("method", ["tsit5", "dop853"])
@pytest.mark.parametrize("name", ANSWERED)
def test_each_method_of_fused_which_is_quick_to_compile(name, method):
    case = ANSWERED[name]
    for form in [case, as_vjp(case)] if is_jacobian(case) else [case]:
        job = with_settings(form["job"], {"engine": "fused", "method": method})
        assert_meets(sensemble.run(job), form)


@pytest.mark.parametrize("engine", engine_params())
@pytest.mark.parametrize("name", REFUSED)
def test_refusal(name, engine):
    with pytest.raises(sensemble.JobError) as refusal:
        sensemble.run(with_settings(REFUSED[name]["job"], {"engine": engine}))
    for word in REFUSED[name]["error"]:
        assert word in str(refusal.value)
