"""`sensemble.torch.function`."""

import numpy as np
import pytest

import sensemble
from tests.jobs import LORENZ, TIGHT, decay, lorenz_by_scipy, one_state

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
modes = pytest.mark.parametrize("mode", ["forward", "adjoint"])


def lorenz(mode, **options):
    job = {"model": LORENZ, "time": {"save": [0.3, 1]}, "solver": TIGHT, "analysis": {"mode": mode}}
    table = torch.tensor([[10, 28, 8 / 3], [10, 5, 8 / 3]], dtype=torch.float64, requires_grad=True)
    return sensemble.torch.function(job, **options), table


def assert_scipys_gradient(f, table):
    f(table).sum().backward()
    wanted = [lorenz_by_scipy(rho, [0.3, 1])[1].sum(axis=(0, 1)) for rho in (28, 5)]
    assert table.grad.device == table.device
    np.testing.assert_allclose(table.grad.cpu(), wanted, rtol=1e-6)


@modes
def test_gradcheck_and_scipy(mode):
    f, table = lorenz(mode)
    assert torch.autograd.gradcheck(f, (table,))
    assert_scipys_gradient(f, table)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
@modes
def test_on_a_gpu(mode):
    f, table = lorenz(mode)
    assert_scipys_gradient(f, table.detach().cuda().requires_grad_())


def test_on_a_server(server):
    assert_scipys_gradient(*lorenz("auto", client=server.client))


@modes
@pytest.mark.slow
def test_torch_func(mode):
    f, table = lorenz(mode)
    found = torch.func.jacrev(f)(table[0].detach())
    np.testing.assert_allclose(found, lorenz_by_scipy(28, [0.3, 1])[1], 1e-6, 1e-8)


@modes
def test_float32_a_strided_view_and_a_failed_member_that_is_masked_out(mode):
    job = {"model": one_state("k*y^2", k=1), "time": {"end": 1}, "analysis": {"mode": mode}}
    wide = torch.tensor([[0.5, 7], [3, 7]], requires_grad=True)
    y, status = sensemble.torch.function(job, status=True)(wide[:, :1])
    assert (y.dtype, status.dtype, (status >= 2).tolist()) == (
        torch.float32,
        torch.int8,
        [False, True],
    )
    y[status < 2].sum().backward()
    np.testing.assert_allclose(wide.grad, [[4, 0], [0, 0]], rtol=1e-3)


def test_run_gives_tensors_for_tensors():
    k = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    result = sensemble.run(decay(ensemble={"columns": ["k"], "tensor": k[:, None]}))
    assert all(isinstance(array, torch.Tensor) for array in result.values())
    np.testing.assert_allclose(result["y"][:, 0, 0], 2 * np.exp([-1, -2]))
