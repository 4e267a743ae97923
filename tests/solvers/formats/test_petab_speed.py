"""What a PEtab problem does not do again: read its files, or try an explicit method in vain."""

import subprocess
import sys

import numpy as np
import pytest

import sensemble
from tests.solvers.formats.petab_problems import write_problem
from tests.solvers.formats.sbml_models import sbml

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")
MODEL = sbml(
    {"S": 2}, {"k": 1}, {"in": (None, "S", "cell*k", {}), "out": ("S", None, "cell*k*S", {})}
)
IN_ANOTHER_PROCESS = """
import sys, sensemble
print(sensemble.load_petab(sys.argv[1]).objective([0.5])[0])
print(*{"libsbml", "petab", "sympy", "pandas"} & set(sys.modules))
"""


def relaxation(folder, k, seen=1):
    """S = 1 + exp(-k t)."""
    tables = {
        "parameters": "parameterId parameterScale lowerBound upperBound nominalValue estimate\n"
        f"k lin 0 1e9 {k} 1",
        "conditions": "conditionId\nonly",
        "observables": "observableId observableFormula noiseFormula\nlevel S 1",
        "measurements": f"observableId simulationConditionId time measurement\nlevel only 2 {seen}",
    }
    return write_problem(folder, tables, MODEL)


@pytest.mark.parametrize(("nominal", "method"), [(1, "taylor"), (1e6, "rodas5p")])
def test_the_first_method_follows_the_nominal_values_and_never_the_members(
    tmp_path, nominal, method
):
    job = {"petab": relaxation(tmp_path, nominal), "solver": {"rtol": 1e-8}}
    for k in (0.5, 1e7):
        result = sensemble.run(job | {"ensemble": {"values": {"k": [k]}}})
        assert result.labels.method[0] == method
        assert result["y"].item() == pytest.approx(1 + np.exp(-2 * k), 1e-7)


@pytest.mark.slow
def test_a_second_process_imports_no_reader_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path / "cache"))

    def in_another_process(seen):
        command = [sys.executable, "-c", IN_ANOTHER_PROCESS, relaxation(tmp_path, 1, seen)]
        loss, *modules = subprocess.check_output(command, text=True).split()
        wanted = (np.log(2 * np.pi) + (1 + np.exp(-1) - seen) ** 2) / 2
        assert float(loss) == pytest.approx(wanted, 1e-6)
        return modules

    assert "libsbml" in in_another_process(seen=1)
    assert in_another_process(seen=1) == []
    assert "petab" in in_another_process(seen=3)
