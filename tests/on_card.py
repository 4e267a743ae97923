"""What `fused` must do on an NVIDIA card, real or simulated. It needs nothing but the solvers."""

import contextlib
import importlib
import itertools
import math
import os
import re
from unittest import mock

import numpy as np
from scipy.linalg import expm

import sensemble
from sensemble_solvers import devices
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.fused.targets.cuda import driver
from sensemble_solvers.memo import Memo
from sensemble_solvers.routing import self_test
from tests.jobs import LORENZ, TIGHT, assert_same_arrays, decay, decay_fit, endless, one_state
from tests.known_answers import as_vjp, assert_meets, load_cases, with_settings

THERE = {"engine": "fused", "device": "gpu:0"}
K, TIMES = np.linspace(0.1, 2, 700), np.array([1.0, 2.0])
Y = 2 * np.exp(-np.outer(K, TIMES))
FEW_BYTES = 400
CASES = {
    name: case
    for folder in ("core", "stiff", "jumps", "traps", "equations")
    for name, case in load_cases(folder).items()
    if "expect" in case and name != "delayed-feedback"
}
CASES_AND_MODES = [
    (name, mode)
    for name, case in CASES.items()
    for mode in ("forward", "adjoint")
    if mode == "forward" or case["job"]["analysis"]["kind"] != "solve"
]
ULPS = dict.fromkeys(("exp", "log", "log2", "log10", "log1p", "erf"), 2)
ULPS |= dict.fromkeys(("expm1", "atan"), 3)
ULPS |= dict.fromkeys(("sin", "cos", "asin", "acos", "sinh", "cosh", "tanh"), 4)
ULPS |= dict.fromkeys(("asinh", "acosh", "atanh", "tan"), 5)


def run(job, **solver):
    result = sensemble.run(with_settings(job, THERE | solver))
    assert (result.route.engine, result.route.device) == ("fused", "gpu:0")
    return on_host(result)


def on_host(result):
    result.arrays = {name: devices.as_numpy(array) for name, array in result.items()}
    return result


def needs_importers(name):
    job = CASES[name]["job"]
    return "petab" in job or "sbml_text" in job["model"]


def noise_follows_the_paths_that_it_does_on_the_cpu():
    job = {"model": one_state("-k*y", k=1) | {"noise": {"y": "k*y"}}, "time": {"save": [0.255, 1]}}
    job |= {"ensemble": {"replicates": 70}, "solver": {"step": 0.01}}
    job["analysis"] = {"kind": "gradient", "loss": {"sum": "y"}, "mode": "adjoint"}
    here, there = sensemble.run(with_settings(job, {"device": "cpu"})), run(job)
    np.testing.assert_allclose(there["gradient"], here["gradient"], 1e-4, 1e-6)


def meets_case(name, mode):
    case = CASES[name]
    if mode == "adjoint" and case["job"]["analysis"]["kind"] == "jacobian":
        case = as_vjp(case)
    assert_meets(run(with_settings(case["job"], mode=mode)), case)


# Arrays on the card


def put(library, array):
    """`dlpack` stands for a library that we know nothing of."""
    if library == "dlpack":
        return Foreign(ENGINES["fused"].hold(array, "gpu:0", devices.Transfers()))
    module = importlib.import_module(library)
    if library == "jax":
        with module.enable_x64(True):
            return module.device_put(array, devices.jax_device("gpu:0"))
    return module.asarray(array, **{"device": "cuda:0"} if library == "torch" else {})


class Foreign:
    def __init__(self, array):
        self.shape, self.dtype = array.shape, array.dtype
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __len__(self):
        return self.shape[0]


def run_beside(library, job):
    """On `auto`, and with every array of the result on the card."""
    result = sensemble.run(job)
    assert (result.route.engine, result.route.device) == ("fused", "gpu:0"), result.route
    for name, array in result.items():
        assert devices.holders_of(array) == ["gpu:0"], name
        assert library == "dlpack" or devices.library_of(array) == library, name
    return on_host(result)


def arrays_stay(library):
    weights = np.random.default_rng(0).normal(size=(*Y.shape, 1))
    for mode in ("forward", "adjoint"):
        analysis = {"kind": "vjp", "mode": mode, "cotangent": put(library, weights)}
        job = decay(ensemble={"values": {"k": put(library, K)}}, analysis=analysis)
        result = run_beside(library, job)
        wanted = -(weights[..., 0] * Y) @ TIMES
        np.testing.assert_allclose(result["gradient"][:, 0], wanted, 1e-6, 1e-8)
        assert result.transfers.device_to_host == 24
        assert 0 < result.transfers.host_to_device < FEW_BYTES


def stiff_and_failed_members_are_found(library):
    k = np.array([0.5, 1e9, np.nan, 2, 1e8] * 100, np.float32)
    table = {"columns": ["k"], "tensor": put(library, k[:, None])}
    result = run_beside(
        library, decay(model=one_state("-k*(y - 1)", 2, k=1), ensemble=table, solver={})
    )
    assert result["y"].dtype == np.float32
    np.testing.assert_allclose(result["y"][..., 0], 1 + np.exp(-np.outer(k, TIMES)), rtol=1e-3)
    assert result["method"].tolist() == [0, 1, 0, 0, 1] * 100
    assert result.warnings[0].startswith("100 of 500 members had a parameter")


def views_and_other_types_are_read(library):
    rows = np.stack([K, np.arange(len(K)) % 5 + 1], axis=1)
    whole, by_columns = put(library, rows), put(library, rows.T.copy()).T
    for table, wanted in ((whole[1:], rows[1:]), (whole[::3], rows[::3]), (by_columns, rows)):
        result = run_beside(library, decay(ensemble={"columns": ["k", "y"], "tensor": table}))
        np.testing.assert_allclose(result["y"][:, 0, 0], wanted[:, 1] * np.exp(-wanted[:, 0]), 1e-7)
    if library != "torch":  # It has no negative strides.
        result = run_beside(library, decay(ensemble={"values": {"k": whole[::-1, 0]}}))
        np.testing.assert_allclose(result["y"][..., 0], Y[::-1], 1e-7)
    values = {"k": whole[:, 0], "y": put(library, rows[:, 1].astype("int32"))}
    result = run_beside(library, decay(ensemble={"values": values}))
    np.testing.assert_allclose(result["y"][:, 0, 0], rows[:, 1] * np.exp(-K), 1e-7)


def analyses_run_beside(library):
    table = {"columns": ["k"], "tensor": put(library, K[:, None])}
    bands = run_beside(
        library, decay(ensemble=table, analysis={"kind": "bands", "quantiles": [0.3]})
    )
    np.testing.assert_allclose(bands["quantiles"][:, 0, 0], np.quantile(Y, 0.3, axis=0), rtol=1e-7)
    local = run_beside(library, decay(ensemble=table, analysis={"kind": "local"}))
    np.testing.assert_allclose(local["sensitivity"][:, :, 0, 0], -np.outer(K, TIMES), rtol=1e-6)


def no_jax_is_needed(library):
    with mock.patch.object(devices, "has_jax_plugin", return_value=False):
        arrays_stay(library)
        stiff_and_failed_members_are_found(library)
        analyses_run_beside(library)


def pending_work_on_a_stream_is_waited_for():
    import torch

    k, ready = put("torch", np.full_like(K, np.nan)), put("torch", K)
    job = decay(ensemble={"values": {"k": k}})
    run_beside("torch", decay(ensemble={"values": {"k": ready}}))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        k.copy_(ready)
        np.testing.assert_allclose(run_beside("torch", job)["y"][..., 0], Y, rtol=1e-7)


def autograd_passes_through():
    k = put("torch", K[:, None].astype("float32")).requires_grad_()
    importlib.import_module("sensemble.torch").function(decay(solver=THERE))(k).sum().backward()
    np.testing.assert_allclose(k.grad[:, 0].cpu(), -Y @ TIMES, rtol=1e-3)


def the_jax_function_is_queued_on_xlas_stream(mode, library="jax"):
    """y = 1 + exp(-kt), with members that need the stiff method and one that cannot be solved."""
    import jax

    k = np.array([0.5, 1e9, np.nan, 2, 1e8] * 60)
    job = decay(model=one_state("-k*(y - 1)", 2, k=1), analysis={"mode": mode})
    f = sensemble.jax.function(job, status=True)

    def loss(table):
        y, status = f(table)
        return y.sum(), (y, status)

    with jax.enable_x64(True):
        table = put(library, k[:, None]) if library else k[:, None]
        program = jax.jit(jax.grad(loss, has_aux=True)).lower(table)
        assert "xla_buffer_python" in program.as_text()
        assert not re.search(r"stablehlo\.(while|case|if)", program.as_text())
        with jax.transfer_guard("disallow" if library else "allow"):
            gradient, (y, status) = program.compile()(table)
    exact = np.exp(-np.outer(k, TIMES))
    np.testing.assert_allclose(y[..., 0], 1 + exact, rtol=1e-7)
    np.testing.assert_allclose(gradient[:, 0], -exact @ TIMES, rtol=1e-6, atol=1e-9)
    assert status.tolist() == [0, 0, 5, 0, 0] * 60


def the_jax_function_runs_in_a_loop_with_many_columns(library="jax"):
    """y' = -(k0 + k1 + ...) y. Its table of arguments is too long to go by value."""
    import jax

    names = [f"k{i}" for i in range(160)]
    model = one_state(f"-({' + '.join(names)})*y", **dict.fromkeys(names, 0))
    f = sensemble.jax.function(decay(model=model, solver={"method": "tsit5"}))
    tables = np.random.default_rng(0).uniform(0, 0.01, (3, 200, len(names))).astype("float32")
    gradients = jax.jit(lambda each: jax.lax.map(jax.grad(lambda t: f(t).sum()), each))
    found = gradients(put(library, tables) if library else tables)
    wanted = -np.exp(-tables.sum(axis=2, keepdims=True) * TIMES) @ TIMES
    np.testing.assert_allclose(found, np.broadcast_to(wanted[..., None], found.shape), rtol=1e-3)


def held_arrays_are_joined_and_read_in_place():
    """As a server's worker does with the chunks of a tensor that it keeps."""
    engine, transfers = ENGINES["fused"], devices.Transfers()
    whole = engine.join([engine.hold(part, "gpu:0", transfers) for part in np.split(K, [300])])
    assert (transfers.host_to_device, transfers.device_to_host) == (K.nbytes, 0)
    result = run_beside("dlpack", decay(ensemble={"values": {"k": whole}}))
    np.testing.assert_allclose(result["y"][..., 0], Y, rtol=1e-7)
    assert result.transfers.host_to_device < FEW_BYTES


# Parameters on the host


def passes_the_self_test(engine):
    assert self_test.check(engine, "gpu:0", sensemble.run, is_brief=engine != "fused") is None


def lorenz(rho, end=2, **analysis):
    ensemble, time = {"values": {"rho": rho}}, {"end": end, "save": {"count": 3}}
    return {"model": LORENZ, "ensemble": ensemble, "time": time, "analysis": analysis}


def members_are_independent():
    rho = np.random.default_rng(0).uniform(0, 40, 5000)
    together = run(lorenz(rho, kind="jacobian"), dtype="float32")
    apart = run(lorenz(rho[:-900:-7], kind="jacobian"), dtype="float32")
    for name in ("y", "jacobian", "steps"):
        np.testing.assert_array_equal(together[name][:-900:-7], apart[name])


def a_short_tape_changes_no_bit():
    """x = cos(wt). With 1 MB the longest solves need many more segments than checkpoints."""
    w = np.random.default_rng(0).permutation(np.geomspace(0.1, 300, 300))
    model = {"states": {"x": 1, "v": 0}, "parameters": {"w": 1}}
    model["equations"] = {"x": "v", "v": "-w^2*x"}
    analysis = {"kind": "gradient", "mode": "adjoint", "loss": {"sum": "x"}}
    job = decay(model=model, ensemble={"values": {"w": w}}, analysis=analysis)
    roomy = run(job)
    with mock.patch.dict(os.environ, SENSEMBLE_CUDA_ADJOINT_MB="1"):
        assert_same_arrays(run(job), roomy)
    np.testing.assert_allclose(roomy["gradient"][:, 0], -np.sin(w) - 2 * np.sin(2 * w), atol=1e-5)


def a_timeout_stops_a_kernel():
    for analysis in ({}, {"kind": "gradient", "mode": "adjoint", "loss": {"sum": "x"}}):
        run(endless(40, max_steps=5) | {"analysis": analysis}, method="tsit5")
        with contextlib.suppress(sensemble.JobTimeoutError):
            run(endless(40, timeout=0.4) | {"analysis": analysis}, method="tsit5")
            raise AssertionError("it ended by itself")
    np.testing.assert_allclose(run(decay())["y"].ravel(), 2 * np.exp([-0.5, -1]))


def progress_is_reported_between_launches():
    k, seen = np.tile(K, 100 * driver.cards()[0].multiprocessors), []
    job = decay(ensemble={"values": {"k": k}}, solver=THERE)
    with mock.patch.object(driver, "launch", wraps=driver.launch) as launch:
        result = on_host(sensemble.run(job, progress=lambda now: seen.append(now.done)))
    assert abs(result["y"].reshape(-1, *Y.shape) / Y - 1).max() < 1e-5
    *solves, _tally = (call.args[2] for call in launch.call_args_list)
    assert sum(solves) == len(k) > solves[0]
    assert seen == sorted(seen)
    assert seen[-1] == len(k)


def a_kernel_comes_from_the_disk():
    job = decay(model=one_state("-k*y*t", k=3))
    run(job)
    with (
        mock.patch.object(ENGINES["fused"], "_kernels", Memo(capacity=8)),
        mock.patch.object(driver.Card, "assemble", side_effect=AssertionError("assembled again")),
    ):
        np.testing.assert_allclose(run(job)["y"].ravel(), np.exp(-1.5 * TIMES**2), atol=1e-8)


def a_result_too_large_for_the_card_is_refused():
    saves = 10_000
    k = put("dlpack", np.ones(driver.cards()[0].memory // (4 * saves)))
    job = decay(ensemble={"values": {"k": k}}, time={"end": 1, "save": {"count": saves}})
    try:
        run(job)
    except sensemble.JobFailedError as error:
        found = str(error)
    assert "the card's memory is full" in found
    np.testing.assert_allclose(run(decay())["y"].ravel(), 2 * np.exp([-0.5, -1]))


def a_large_system_is_solved_outside_the_registers():
    """A chain of 40 compartments, whose adjoint is too large for registers."""
    size, rates = 40, np.array([0.5, 3, 700])
    model = {"states": {f"y{i}": float(i == 0) for i in range(size)}, "parameters": {"k": 1}}
    model["equations"] = {f"y{i}": f"k*y{i - 1} - k*y{i}" if i else "-k*y0" for i in range(size)}
    job = {"model": model, "ensemble": {"values": {"k": rates}}, "time": {"end": 2}}
    job["analysis"] = {"kind": "gradient", "mode": "adjoint", "loss": {"sum": "y3"}}
    chain = np.eye(size, k=-1) - np.eye(size)
    wanted = [(2 * chain @ expm(2 * k * chain))[3, 0] for k in rates]
    for method in ("tsit5", "rodas5p"):
        found = run(job, method=method, **TIGHT)["gradient"][:, 0]
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-9)


def mixing(size):
    """y' = k (mean(y) - y), whose Jacobian is dense. Gives the model, and y at TIMES for a k."""
    start = np.linspace(0, 2, size)
    model = {"states": {f"y{i}": y for i, y in enumerate(start.tolist())}, "parameters": {"k": 1}}
    model["definitions"] = {"mean": f"({' + '.join(model['states'])})/{size}"}
    model["equations"] = {name: f"k*(mean - {name})" for name in model["states"]}
    return model, lambda k: 1 + (start - 1) * np.exp(-np.outer(k, TIMES))[..., None]


def a_thread_reuses_a_large_workspace():
    """The first fits in local memory, and the second does not."""
    k = np.append(np.nan, np.geomspace(0.01, 1, 150))
    for model, exact in map(mixing, (70, 140)):
        with mock.patch.dict(os.environ, SENSEMBLE_CUDA_ADJOINT_MB="1"):  # Few threads fit.
            job = decay(model=model, ensemble={"values": {"k": k}})
            result = run(job, method="dop853", rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(result["y"], exact(k), atol=1e-4)


def whole_analyses_agree_with_the_cpu():
    distributions = {"k": {"uniform": [0.1, 2]}, "y": {"normal": [2, 0.1]}}
    ensemble = {"sample": {"size": 512, "distributions": distributions}}
    sobol = decay(ensemble=ensemble, analysis={"kind": "sobol"})
    for job, name in ((sobol, "total_order"), (decay_fit(), "estimate")):
        np.testing.assert_allclose(run(job)[name], sensemble.run(job)[name], rtol=1e-4)


# Functions


def _evaluated(expressions, dtype, **columns):
    """Inputs must be finite, so each argument is a quotient that need not be."""
    values = {}
    for name, column in columns.items():
        values[f"{name}_over"] = np.nan_to_num(column, nan=0, posinf=1, neginf=-1).astype(dtype)
        values[f"{name}_under"] = np.isfinite(column).astype(dtype)
    outputs = {f"f{at}": text for at, text in enumerate(expressions)}
    model = {"states": {"s": 0}, "parameters": dict.fromkeys(values, 1), "equations": {"s": 0}}
    model["definitions"] = {name: f"{name}_over/{name}_under" for name in columns} | outputs
    job = {"model": model, "ensemble": {"values": values}, "time": {"end": 0}}
    return run(job | {"outputs": list(outputs)}, method="tsit5")["y"][:, 0].T


def _assert_within(ulps, found, function, *columns):
    """Of the C library's answer in extended precision, and with its special values."""
    with np.errstate(all="ignore"):
        exact = function(*(column.astype(np.longdouble) for column in columns))
        rounded = exact.astype(found.dtype)
        is_right = abs(found - exact) <= ulps * np.spacing(abs(rounded)).astype(np.longdouble)
    is_right = (is_right | (found == rounded)) & (np.signbit(found) == np.signbit(rounded))
    wrong = np.flatnonzero(~(is_right | np.isnan(found) & np.isnan(rounded)))[:4]
    assert not len(wrong), (function, [c[wrong] for c in columns], found[wrong], rounded[wrong])


def functions_are_accurate(dtype):
    rng, limits, count = np.random.default_rng(1), np.finfo(dtype), 2000
    span = np.log(float(limits.smallest_subnormal)), np.log(float(limits.max)) - 1e-3
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 3, 1000, limits.max, np.inf]
    special = np.array([*sizes, *(-size for size in map(float, sizes)), np.nan], dtype)
    any_size, small = np.exp(rng.uniform(*span, count)), 10 ** rng.uniform(-12, 0, count)
    sizes = [any_size, small, 1 - small, 1 + small, rng.uniform(0, 1.1 * span[1], count)]
    sizes += [rng.uniform(0, most, count) for most in (1, 7, 50)]
    x = np.append(special, np.concatenate(sizes) * rng.choice([-1, 1], 8 * count)).astype(dtype)
    for name, found in zip(ULPS, _evaluated([f"{f}(x)" for f in ULPS], dtype, x=x), strict=True):
        exact = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
        _assert_within(ULPS[name], found, exact, x)

    pairs = np.array(list(itertools.product(special, repeat=2)))
    y = np.where(rng.random(len(x)) < 0.5, rng.uniform(-9, 9, len(x)), rng.integers(-9, 9, len(x)))
    x, y = np.append(pairs[:, 0], x), np.append(pairs[:, 1], y).astype(dtype)
    power, angle = _evaluated(["x^y", "atan2(x, y)"], dtype, x=x, y=y)
    _assert_within(2 + np.minimum(abs(y), 1000) / 32, power, np.power, x, y)
    _assert_within(3, angle, np.arctan2, x, y)
    decades = 10.0 ** np.arange(11)
    assert _evaluated(["log10(x)"], dtype, x=decades)[0].tolist() == list(range(11))


CHECKS = [
    (passes_the_self_test, "fused"),
    (held_arrays_are_joined_and_read_in_place,),
    (members_are_independent,),
    (noise_follows_the_paths_that_it_does_on_the_cpu,),
    (a_short_tape_changes_no_bit,),
    (a_timeout_stops_a_kernel,),
    (progress_is_reported_between_launches,),
    (a_kernel_comes_from_the_disk,),
    (a_result_too_large_for_the_card_is_refused,),
    (a_large_system_is_solved_outside_the_registers,),
    (a_thread_reuses_a_large_workspace,),
    (whole_analyses_agree_with_the_cpu,),
    (functions_are_accurate, "float32"),
    (functions_are_accurate, "float64"),
    (arrays_stay, "dlpack"),
    (stiff_and_failed_members_are_found, "dlpack"),
]
"""Each with its arguments. A simulated card can run these."""
_OF_ANY_LIBRARY = (
    arrays_stay,
    stiff_and_failed_members_are_found,
    views_and_other_types_are_read,
    analyses_run_beside,
)
CHECKS_BY_LIBRARY = {
    library: [(check, library) for check in _OF_ANY_LIBRARY] for library in ("torch", "cupy", "jax")
}
CHECKS_BY_LIBRARY["jax"] += [
    (passes_the_self_test, "diffrax"),
    (the_jax_function_is_queued_on_xlas_stream, "forward"),
    (the_jax_function_is_queued_on_xlas_stream, "adjoint"),
    (the_jax_function_runs_in_a_loop_with_many_columns,),
]
CHECKS_BY_LIBRARY["cupy"].append((no_jax_is_needed, "cupy"))
CHECKS_BY_LIBRARY["torch"] += [
    (no_jax_is_needed, "torch"),
    (pending_work_on_a_stream_is_waited_for,),
    (autograd_passes_through,),
]


def title(check):
    return "-".join([check[0].__name__, *check[1:]])
