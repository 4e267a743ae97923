"""LLVM's processes: a crash spares the caller, and a compile can be stopped."""

import numpy as np
import pytest

import sensemble
from sensemble_solvers import compiler
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.fused.targets.cpu import code, launcher
from sensemble_solvers.engines.fused.targets.cpu.jit import host, order
from sensemble_solvers.memo import Memo
from tests.jobs import TIGHT, assert_same_arrays, decay

UNKNOWN_INSTRUCTION = """
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
define i32 @f() {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  ret i32 %x
}
"""
"""A card's, on which LLVM aborts when it compiles for a CPU."""


def forget_kernels(monkeypatch, folder):
    monkeypatch.setenv("SENSEMBLE_CACHE_DIR", str(folder))
    monkeypatch.setattr(ENGINES["fused"], "_kernels", Memo(64))


def chain(size):
    equations = {f"x{i}": f"k*(x{i - 1} - x{i})" for i in range(1, size)} | {"x0": "-k*x0"}
    states = {f"x{i}": float(i == 0) for i in range(size)}
    model = {"states": states, "parameters": {"k": 2}, "equations": equations}
    solver = TIGHT | {"method": "rodas5p"}
    return {"model": model, "time": {"end": 1}, "analysis": {"kind": "jacobian"}, "solver": solver}


def test_a_crash_of_llvm_is_an_error_of_the_job(monkeypatch, tmp_path):
    forget_kernels(monkeypatch, tmp_path)
    job = decay(solver={"engine": "fused"})
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "order", lambda _, *args: order(UNKNOWN_INSTRUCTION, *args))
        with pytest.raises(sensemble.JobFailedError, match="compiler's process ended"):
            sensemble.run(job)
    np.testing.assert_allclose(sensemble.run(job)["y"].ravel(), 2 * np.exp([-0.5, -1]), 1e-6)


def test_a_helper_that_died_while_idle_is_replaced():
    empty = order("", host())
    wanted = compiler.compile_one(empty)
    for helper in compiler._idle:
        helper.kill()
    assert compiler.compile_one(empty) == wanted


def test_a_timeout_acts_during_a_compile(monkeypatch, tmp_path):
    forget_kernels(monkeypatch, tmp_path)
    job = chain(400)
    job["solver"] |= {"timeout": 0.2}
    with pytest.raises(sensemble.JobTimeoutError):
        sensemble.run(job)
    assert not list(tmp_path.rglob("*.kernel"))


@pytest.mark.slow
def test_a_kernel_in_many_pieces_gives_the_same_bits(monkeypatch, tmp_path):
    forget_kernels(monkeypatch, tmp_path / "few")
    few = sensemble.run(chain(200))
    forget_kernels(monkeypatch, tmp_path / "many")
    monkeypatch.setattr(code, "_MODULE_CHARACTERS", 1)
    assert_same_arrays(sensemble.run(chain(200)), few)
    np.testing.assert_allclose(few["y"][0, 0, :4], np.exp(-2) * np.array([1, 2, 2, 4 / 3]), 1e-7)
