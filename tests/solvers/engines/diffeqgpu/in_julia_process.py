"""Checks that need Julia in their own process. `test_engine` runs this file's `main`."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import sensemble
from sensemble_solvers import devices
from sensemble_solvers.analyses import lower, run_span
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.diffeqgpu.runtime import JuliaArray, call
from sensemble_solvers.progress import Monitor
from tests.jobs import LORENZ, lorenz_by_scipy


def in_julia(array, expression):
    from juliacall import Main

    return Main.seval(f"let a = Sensemble.OBJECTS[{array.handle.number}]; {expression}; end")


def memory_is_shared_with_axes_reversed():
    table = np.arange(6.0).reshape(2, 3).copy()
    borrowed, alive = JuliaArray.borrow(table), weakref.ref(table)
    assert in_julia(borrowed, "size(a), a[3, 1]") == ((3, 2), 2.0)
    in_julia(borrowed, "a[1, 2] = -1")
    assert table[1, 0] == -1
    assert np.shares_memory(np.from_dlpack(borrowed), table)
    del table
    assert alive() is not None
    del borrowed
    gc.collect()
    assert alive() is None


def julia_frees_only_what_python_has_let_go():
    before = call("object_count")
    owned = JuliaArray.empty((1000, 2), "float64", "cpu")
    in_julia(owned, "a .= 7; nothing")
    view = np.from_dlpack(owned)
    del owned
    gc.collect()
    assert call("object_count") == before + 1
    assert (view == 7).all()
    del view
    assert call("object_count") == before


def an_error_is_typed_and_short():
    with pytest.raises(sensemble.JobFailedError, match=r"^Julia raised: .*boom.{0,80}$") as error:
        call("define", 'error("boom")')
    assert error.value.code == "engine_error"


def device_parameters_give_a_device_jacobian(device, dtype, rtol, wanted_error):
    table = np.array([[10, 28, 8 / 3], [10, 27, 8 / 3]], dtype)
    job = {
        "model": LORENZ,
        "ensemble": {"columns": ["sigma", "rho", "beta"], "tensor": table},
        "time": {"end": 10, "save": {"every": 1}},
        "analysis": {"kind": "jacobian"},
        "solver": {"method": "tsit5", "rtol": rtol, "atol": rtol},
    }
    task, engine = lower(sensemble.Job(**job)), ENGINES["diffeqgpu"]
    task = replace(
        task, members=task.members.held_as(engine.hold(table, device, devices.Transfers()))
    )
    other = sensemble.run(job)["jacobian"]
    table[:] = np.nan  # Only the device's copy is left to read.
    result, _ = run_span(task, engine.route(task, device), slice(0, 2), Monitor(2))
    found = result["jacobian"]
    assert (found.device, found.dtype) == (device, dtype)
    assert result.transfers.device_to_host <= 2 * 6  # Statuses and steps.
    assert not in_julia(found, "a isa Array")
    for wanted in (other, np.array([lorenz_by_scipy(rho, range(11))[1] for rho in (28, 27)])):
        error = np.abs(np.asarray(found) - wanted).max() / np.abs(wanted).max()
        print(f"{dtype} on {device}: {error:.1e} of the largest entry")
        assert error < wanted_error


def measure_job(function, method, **fields):
    """Calls a Julia `function` on the job that a launch gets."""
    from juliacall import Main

    engine = ENGINES["diffeqgpu"]
    solver = {"engine": "diffeqgpu", "method": method, "dtype": "float32"}
    task = lower(sensemble.Job(time={"save": [0.1, 0.2]}, solver=solver, **fields))
    kernel = engine.compile(task, engine.route(task, "cpu"), print)
    batch, transfers = task.batch(slice(0, task.members.size)), devices.Transfers()
    job = kernel._prepare(batch, kernel._allocate(batch), transfers)
    measure = Main.seval(f"""function (handle, wrt...)
        return ({function})((; Sensemble.OBJECTS[handle]..., first_wrt = 1, wrt = Int32.(wrt)))
    end""")
    return measure(job.number, *(index + 1 for index in task.problem.wrt))


def a_thread_of_diffeqgpu_allocates_nothing(method, model, analysis, components):
    """Julia infers no `map` over 32 things or more, such as a job's fields or a model's states."""
    further = """function (job)
        bytes(count) = @allocated Sensemble.vectorized_solve!(job, 0, count)
        bytes(2000)
        return (bytes(4000) - bytes(2000)) / 2000
    end"""
    ensemble = {"grid": {"rho": {"linspace": [20, 30, 4000]}}}
    found = measure_job(further, method, model=model, ensemble=ensemble, analysis=analysis)
    # A member's flag, and the two times and two states that DiffEqGPU returns.
    assert found < 1 + 2 * 4 * (1 + components) + 8, (method, found)


def a_thread_allocates_nothing(method, analysis):
    """Allocation or dispatch at run time would not compile for a GPU."""
    model = LORENZ | {"states": LORENZ["states"] | {"w": "rho/9"}}
    model["equations"] = LORENZ["equations"] | {"w": "-max(w, 0)^beta + erf(x)*sin(t)"}
    model["doses"] = [{"state": "x", "amount": 1, "at": "rho/900", "every": 0.1, "duration": 0.01}]
    model["events"] = [{"when": "x > 2", "set": {"z": "z/2"}}]
    second_time = """function (job)
        bytes(job) = @allocated Sensemble.solve_member!(job, 1)
        bytes(job)
        return bytes(job)
    end"""
    assert measure_job(second_time, method, model=model, analysis=analysis) == 0, method


def main(device):
    memory_is_shared_with_axes_reversed()
    julia_frees_only_what_python_has_let_go()
    an_error_is_typed_and_short()
    loss = {"loss": {"sum": "(x - d)^2", "integral": "y"}, "data": {"d": [1, None]}}
    a_thread_allocates_nothing("tsit5", {"kind": "solve"})
    a_thread_allocates_nothing("vern9", {"kind": "gradient"} | loss)
    a_thread_allocates_nothing("rodas5p", {"kind": "jacobian"})
    # The integral is a fourth state, and each has three derivatives.
    a_thread_of_diffeqgpu_allocates_nothing("vern7", LORENZ, {"kind": "gradient"} | loss, 4 * 4)
    decays = {f"y{n}": f"-y{n}*rho" for n in range(40)}
    large = {"states": dict.fromkeys(decays, 1), "parameters": {"rho": 1}, "equations": decays}
    a_thread_of_diffeqgpu_allocates_nothing("tsit5", large, {"kind": "solve"}, 40)
    device_parameters_give_a_device_jacobian(device, "float32", 1e-6, 1e-2)
    device_parameters_give_a_device_jacobian(device, "float64", 1e-11, 1e-6)
