"""Our real PTX, through the real launcher, on a stand-in for the driver. No card is used."""

import ctypes
import shutil
import time
import types

import jax
import numpy as np
import pytest
from jax.experimental.buffer_callback import buffer_callback

import sensemble
from sensemble._bridges import jax_primitives, jax_programs
from sensemble_solvers import devices, dlpack, execution
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.fused.codegen.layout import on_host
from sensemble_solvers.engines.fused.targets.cuda import driver, launcher, traced
from sensemble_solvers.routing import Experience, self_test
from tests import on_card
from tests.jobs import decay
from tests.on_card import THERE, K, Y
from tests.simulated_card.driver import simulated_card

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="the simulated card needs gcc")
slow = pytest.mark.slow
SOME_CASES = [
    ("lorenz-jacobian", "forward"),
    ("loss-with-missing-data", "adjoint"),
    ("save-times-per-member", "forward"),
    ("one-member-blows-up", "forward"),
    ("bounce", "adjoint"),
    ("infusion", "forward"),
    ("robertson-sensitivities", "adjoint"),
    ("algebraic-from-a-guess", "forward"),
    ("steady-of-a-switch", "forward"),
]
LONGEST_CHECKS = (
    on_card.a_large_system_is_solved_outside_the_registers,
    on_card.whole_analyses_agree_with_the_cpu,
)


def pytest_generate_tests(metafunc):
    is_all = metafunc.config.getoption("all_ways")
    if "case" in metafunc.fixturenames:
        metafunc.parametrize(
            "case", on_card.CASES_AND_MODES if is_all else SOME_CASES, ids="-".join
        )
    if "check" in metafunc.fixturenames:
        checks = [check for check in on_card.CHECKS if is_all or check[0] not in LONGEST_CHECKS]
        metafunc.parametrize("check", checks, ids=on_card.title)


@pytest.fixture(autouse=True)
def card(monkeypatch):
    monkeypatch.setattr(devices, "has_jax_plugin", lambda: False)
    monkeypatch.setattr(execution, "EXPERIENCE", Experience(is_kept=False))
    with simulated_card(cards=2) as stand_in:
        yield stand_in


@pytest.fixture
def trusted(monkeypatch):
    monkeypatch.setattr(self_test, "distrust", lambda *_: None)


def beside(device):
    return decay(ensemble={"values": {"k": ENGINES["fused"].hold(K, device, devices.Transfers())}})


@slow
def test_case(case):
    on_card.meets_case(*case)


@slow
def test_promise(check, trusted, card):
    check[0](*check[1:])
    assert card.local_bytes < 34_000


def test_an_address_of_the_host_is_caught(monkeypatch):
    monkeypatch.setattr(launcher.Parcel, "pack", lambda _, array: on_host(array))
    with pytest.raises(sensemble.JobFailedError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        sensemble.run(decay(solver=THERE))


def test_a_self_test_that_crashes_is_never_repeated(card, monkeypatch, tmp_path):
    monkeypatch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(launcher.Parcel, "pack", lambda _, array: on_host(array))
    assert "Restart it" in self_test.distrust("fused", "gpu:0", sensemble.run)
    card.fault, later = 0, time.time() + 10**6
    monkeypatch.setattr(time, "time", lambda: later)
    assert "ILLEGAL_ADDRESS" in self_test.distrust("fused", "gpu:0", sensemble.run)
    assert len(card.launches) == 1


def test_a_card_without_pools_of_memory_is_not_offered(card):
    card.has_pools = False
    assert ENGINES["fused"].describe().devices == ["cpu"]


def test_an_array_that_cannot_be_shared_says_why_and_is_freed(card):
    held = ENGINES["fused"].hold(K, "gpu:0", devices.Transfers())
    with pytest.raises((BufferError, RuntimeError), match="Unsupported device"):
        np.from_dlpack(held)
    with pytest.raises(BufferError, match="shared only as it is"):
        held.__dlpack__(copy=True)
    del held
    assert not card.allocations


def test_an_array_of_another_card_never_reaches_a_kernel():
    held = on_card.Foreign(ENGINES["fused"].hold(K, "gpu:1", devices.Transfers()))
    held.__dlpack_device__ = lambda: (dlpack.CUDA, 0)
    with pytest.raises(sensemble.JobFailedError, match="gpu:1, and the job on gpu:0"):
        sensemble.run(decay(ensemble={"values": {"k": held}}, solver=THERE))


def test_a_job_runs_on_the_card_that_holds_its_array(trusted):
    result = sensemble.run(beside("gpu:1"))
    assert (result.route.device, devices.holders_of(result["y"])) == ("gpu:1", ["gpu:1"])
    np.testing.assert_allclose(np.asarray(result["y"])[..., 0], Y, rtol=1e-7)


def test_a_cached_kernel_is_not_assembled_again_and_memory_is_given_back():
    for _ in range(2):
        with simulated_card() as stand_in:
            sensemble.run(decay(solver=THERE))
    assert (stand_in.assembled, stand_in.allocations) == ([], {})
    assert stand_in.launches


def test_a_full_card_shortens_the_tape_and_then_says_so(card):
    analysis = {"kind": "gradient", "mode": "adjoint", "loss": {"sum": "y"}}
    job = decay(ensemble={"values": {"k": K}}, analysis=analysis, solver=THERE)
    card.memory = 10**6
    np.testing.assert_allclose(sensemble.run(job)["gradient"][:, 0], -Y @ [1, 2], rtol=1e-4)
    card.memory = 10**3
    with pytest.raises(sensemble.JobFailedError, match="the card's memory is full"):
        sensemble.run(job)


@slow
def test_a_card_that_computes_wrongly_is_routed_around(card, monkeypatch, tmp_path):
    monkeypatch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path))
    card.edit_ptx = lambda ptx: ptx.replace("neg.f32", "mov.f32")
    with pytest.raises(
        sensemble.JobFailedError, match=r"failed its self-test.*differs from the cpu"
    ):
        sensemble.run(beside("gpu:0"))
    launches = len(card.launches)
    job = decay(ensemble={"grid": {"k": {"linspace": [0.1, 2, 10**7]}}}, time={"end": 100})
    (loser,) = (
        other
        for other in sensemble.plan(job)["alternatives"]
        if (other["engine"], other["device"]) == ("fused", "gpu:0")
    )
    assert "sensemble engines check" in loser["reason"]
    assert len(card.launches) == launches


@slow
def test_a_card_that_was_full_is_tested_again_later(card, monkeypatch, tmp_path):
    monkeypatch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path))
    room, card.memory = card.memory, 10**3
    assert "memory is full" in self_test.distrust("fused", "gpu:0", sensemble.run)
    card.memory = room
    assert "memory is full" in self_test.distrust("fused", "gpu:0", sensemble.run)
    assert not card.launches
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert self_test.distrust("fused", "gpu:0", sensemble.run) is None
    assert card.launches


@pytest.fixture
def xla_on_the_card(card, trusted, monkeypatch):
    """XLA runs on the host. Its buffers count as the card's memory while it lends them."""

    def lending(queue, *arguments, **options):
        def lend(_, written, *read):
            lent = {}
            for buffer in (*written, *read):
                address, size = dlpack.address_of(buffer), np.asarray(buffer).nbytes
                lent[address] = (ctypes.c_char * size).from_address(address)
            card.allocations |= lent
            with driver.cards()[0].stream() as stream:
                queue(types.SimpleNamespace(stream=stream.handle), written, *read)
            for address in lent:
                del card.allocations[address]

        return buffer_callback(lend, *arguments, **options)

    def program_for(function, kind, table, _, is_exported):
        return jax_programs.program_for(function, kind, table, "gpu", is_exported)

    monkeypatch.setattr(traced, "buffer_callback", lending)
    monkeypatch.setattr(jax_primitives, "program_for", program_for)
    yield
    jax.clear_caches()


@slow
@pytest.mark.usefixtures("xla_on_the_card")
class TestInsideJit:
    @pytest.mark.parametrize("mode", ["forward", "adjoint"])
    def test_stiff_members_are_solved_again(self, mode):
        on_card.the_jax_function_is_queued_on_xlas_stream(mode, library=None)

    def test_a_long_table_of_arguments(self):
        on_card.the_jax_function_runs_in_a_loop_with_many_columns(library=None)

    def test_a_workspace_in_xlas_memory(self):
        (model, exact), k = on_card.mixing(64), np.array([0.5, 2, 1e3], "float32")
        solver = THERE | {"method": "rodas4", "rtol": 1e-3, "atol": 1e-5}
        f = sensemble.jax.function(decay(model=model, solver=solver))
        np.testing.assert_allclose(jax.jit(f)(k[:, None]), exact(k), atol=1e-3)

    def test_a_card_that_failed_its_self_test_is_passed_over_aloud(self, card, monkeypatch):
        monkeypatch.setattr(self_test, "distrust", lambda *_: "it failed its self-test")
        f = sensemble.jax.function(decay(solver={"method": "tsit5"}))
        with pytest.warns(RuntimeWarning, match="fused.*passed over: it failed its self-test"):
            y = jax.jit(f)(K[:, None].astype("float32"))
        np.testing.assert_allclose(y[..., 0], Y, rtol=1e-3)
        assert not card.launches
