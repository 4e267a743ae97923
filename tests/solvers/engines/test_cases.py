"""Every core case, on every engine, with each of its methods and in each of its modes."""

import pytest

import sensemble
from sensemble_solvers.engines import ENGINES
from tests.conformance import as_vjp, assert_meets, load_cases, with_settings

CASES = load_cases("core")
ANSWERED = {name: case for name, case in CASES.items() if "expect" in case}
REFUSED = {name: case for name, case in CASES.items() if "error" in case}


def runs():
    for engine in ENGINES.values():
        for method in engine.methods:
            for mode in engine.modes:
                for name, case in ANSWERED.items():
                    forms = {"": case}
                    if case["job"]["analysis"]["kind"] == "jacobian":
                        forms = {"-as-vjp": as_vjp(case)} | (forms if mode == "forward" else {})
                        if engine.name == "diffrax" and mode == "forward":
                            del forms["-as-vjp"]  # Seconds to compile, and the vjp cases cover it.
                    for suffix, form in forms.items():
                        label = f"{engine.name}-{method}-{mode}-{name}{suffix}"
                        yield pytest.param(engine.name, method, mode, form, id=label)


@pytest.mark.parametrize(("engine", "method", "mode", "case"), list(runs()))
def test_answer(engine, method, mode, case):
    job = with_settings(case["job"], {"engine": engine, "method": method}, mode=mode)
    result = sensemble.run(job)
    assert (result.route.engine, result.route.method, result.route.mode) == (engine, method, mode)
    assert_meets(result, case)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", REFUSED)
def test_refusal(engine, name):
    with pytest.raises(sensemble.JobError) as refusal:
        sensemble.run(with_settings(REFUSED[name]["job"], {"engine": engine}))
    for word in REFUSED[name]["error"]:
        assert word in str(refusal.value)
