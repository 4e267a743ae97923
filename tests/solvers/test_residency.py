"""Arrays stay where they are."""

import contextlib
import os
import subprocess
import sys
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sensemble
from sensemble_solvers import devices
from tests import on_device
from tests.jobs import ROOT, decay
from tests.xla import two_devices


@pytest.mark.slow
def test_on_a_simulated_second_device():
    code = "from tests.on_device import main; main('cpu:1')"
    flags = two_devices()
    command = [sys.executable, "-c", code]
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | flags)


@pytest.mark.gpu
@pytest.mark.parametrize("check", [*on_device.CHECKS, on_device.other_libraries_share_their_memory])
def test_on_a_gpu(check):
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    on_device.main("gpu:0", [check])


def test_an_array_that_offers_only_dlpack():
    table = np.array([[1.0], [2.0]])
    foreign = on_device.Foreign(table)
    result = sensemble.run(decay(ensemble={"columns": ["k"], "tensor": foreign}))
    np.testing.assert_allclose(result["y"][:, 0, 0], 2 * np.exp([-1, -2]))
    own = jnp.arange(64.0)
    adopted = devices.adopt(on_device.Foreign(own))
    assert adopted.unsafe_buffer_pointer() == own.unsafe_buffer_pointer()


def test_an_array_on_an_absent_card_is_refused_without_being_read():
    foreign = on_device.Foreign(np.ones((2, 1)))
    foreign.__dlpack_device__, foreign.__dlpack__ = lambda: (2, 99), None
    with pytest.raises(sensemble.JobError, match="diffrax finds no gpu:99"):
        sensemble.run(decay(ensemble={"columns": ["k"], "tensor": foreign}))


def test_a_traced_array_is_pointed_to_the_bridge():
    with pytest.raises(sensemble.JobError, match=r"sensemble\.jax\.function"):
        jax.jit(lambda k: sensemble.run(decay(ensemble={"values": {"k": k}})))(jnp.ones(2))


def test_a_slice_of_a_tensor_is_copied_only_if_xla_could_not_read_it():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    whole = torch.arange(9.0)
    moved, kept = devices._in_aligned_rows(whole[1:]), devices._in_aligned_rows(whole[4:])
    assert (moved.data_ptr() % 16, moved.tolist()) == (0, list(range(1, 9)))
    assert kept.data_ptr() == whole[4:].data_ptr()


def test_a_tensor_is_exported_while_its_own_card_is_current(monkeypatch):
    """Simulated: a second card is a note of which tensor's device has been made current."""
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    tensor, current, export = torch.arange(4.0), [], torch.Tensor.__dlpack__

    @contextlib.contextmanager
    def device_of(owner):
        current.append(owner)
        yield
        current.pop()

    def export_if_current(*arguments, **options):
        if not (current and current[-1] is tensor):
            raise BufferError("Can't export tensors on a different CUDA device index.")
        return export(*arguments, **options)

    monkeypatch.setattr(torch.cuda, "device_of", device_of)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", export_if_current)
    assert (devices.adopt(tensor).tolist(), current) == ([0, 1, 2, 3], [])


def test_an_array_from_a_device_can_be_written_to_on_the_host():
    there = jnp.zeros(3)
    here = devices.to_host(there, "gpu:0", devices.Transfers())
    here[0] = 1
    assert there.tolist() == [0, 0, 0]


def test_jax_without_its_cpu_is_not_asked_for_one(monkeypatch):
    card = types.SimpleNamespace(platform="gpu")
    only_cuda = types.SimpleNamespace(
        config=types.SimpleNamespace(jax_platforms="cuda"),
        local_devices=lambda backend: {None: [card]}[backend],
    )
    monkeypatch.setitem(sys.modules, "jax", only_cuda)
    assert devices.jax_device_names() == ["gpu:0"]
    assert sensemble.run(decay()).route.engine == "fused"
    with pytest.raises(sensemble.JobError, match="JAX_PLATFORMS hides the cpu"):
        sensemble.run(decay(solver={"engine": "diffrax", "device": "cpu"}))
    with pytest.raises(sensemble.JobError, match=r"solver\.verify\.engine: JAX_PLATFORMS hides"):
        sensemble.plan(decay(solver={"verify": {"engine": "diffrax"}}))


def test_a_result_is_copied_out_of_jax_before_its_view_is_dropped(monkeypatch):
    """Simulated: the card is a name, and its stream a list of what was asked of it."""
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    theirs, views, asked, from_dlpack = jnp.arange(4.0), [], [], torch.from_dlpack

    def view_of(array):
        views.append(weakref.ref(view := from_dlpack(array)))
        return view

    stream = types.SimpleNamespace(synchronize=lambda: asked.append(views[0]() is not None))
    monkeypatch.setattr(devices, "holders_of", lambda _: ["gpu:1"])
    monkeypatch.setattr(torch, "from_dlpack", view_of)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "device", lambda n: contextlib.nullcontext(asked.append(n)))
    own = devices.as_library(theirs, "torch")
    assert (own.tolist(), asked) == ([0, 1, 2, 3], [1, True])
    assert own.data_ptr() != theirs.unsafe_buffer_pointer()
