"""`Model.from_torch`, against PyTorch's own values and derivatives."""

import operator

import numpy as np
import pytest

from sensemble import Job, JobError, Model
from sensemble_solvers.analyses import lower
from tests.traced import rates_of

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn = torch.nn
POINT = np.array([0.0, -0.7, 1.3, 0.0, 6.0, 1.0])


class Rates(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("scale", torch.arange(1.0, 7))

    def forward(self, t, y):
        return self.function(t, y) * self.scale


def assert_as_torch(module, start, *time):
    model = Model.from_torch(module.double(), start)
    y = torch.tensor(start, requires_grad=True)
    wanted = module(*map(y.new_tensor, time), y.clone())
    rates, gradient = rates_of(model, 0.3)
    np.testing.assert_allclose(rates, wanted.detach().ravel(), 1e-12, 1e-13)
    slopes = torch.autograd.grad(wanted.sum(), [y, *module.parameters()])
    for found, slope in zip(gradient.values(), slopes, strict=True):
        np.testing.assert_allclose(found, slope.ravel(), 1e-10, 1e-12)
    return model


def test_activations_have_pytorchs_slopes_at_their_kinks_and_earn_no_warning():
    names = "ReLU ReLU6 LeakyReLU ELU SELU CELU GELU SiLU Sigmoid Softplus LogSigmoid Mish Tanh"
    layers = [getattr(nn, name)() for name in f"{names} Hardtanh Softsign".split()]
    layers += [nn.Softmax(-1), nn.LogSoftmax(-1), nn.GELU("tanh"), nn.Softplus(2), torch.abs]
    layers += [lambda x: x.clamp(0, 1), lambda x: torch.maximum(x, 0 * x)]
    module = Rates(lambda t, y: torch.stack([f(x) for f, x in zip(layers, y, strict=True)]))
    model = assert_as_torch(module, np.tile(POINT, (len(layers), 5, 1)), 0.3)
    analysis = {"kind": "jacobian", "wrt": ["y"]}
    task = lower(Job.model_validate({"model": model, "time": {"end": 1}, "analysis": analysis}))
    assert task.problem.has_arrays
    assert not task.equations.warnings
    assert model.constants["scale"].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_network_as_it_is():
    layers = (
        nn.Linear(6, 9),
        nn.LayerNorm(9),
        nn.ReLU(True),
        nn.Dropout(),
        nn.PReLU(),
        nn.Linear(9, 6),
    )
    network = nn.Sequential(*layers)
    with pytest.raises(JobError, match=r"dropout does in training mode. Call module.eval\(\)"):
        Model.from_torch(network, POINT)
    assert list(assert_as_torch(network.eval(), POINT).parameters)[:2] == ["p0_weight", "p0_bias"]


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_layer_that_is_used_twice_keeps_its_weights(is_tied):
    layer, last = nn.Linear(6, 6), nn.Linear(6, 6)
    last.weight = weight = layer.weight if is_tied else last.weight
    before = [layer.weight, layer.bias, weight]
    assert_as_torch(nn.Sequential(layer, nn.Tanh(), layer, last), POINT)
    assert all(map(operator.is_, before, [layer.weight, layer.bias, last.weight]))


def test_views_and_assignments():
    def rates(t, y):
        dy, (a, b) = torch.zeros_like(y), y.chunk(2)
        dy[..., 0] = torch.sin(t) * y[1]
        dy.view(2, 3).T[1:] += torch.outer(a, b)[:2, 1:] ** 2
        dy[y > 1.1] = 0.5
        dy += torch.cat([t.expand(1), y[[4, 0]], b.flip(0)]) + y.roll(2) / y.norm() - y.var()
        return (
            1 - dy + nn.functional.pad(a, (1, 2)) + torch.where(y < 1, y.mean(), (y > 2).double())
        )

    assert_as_torch(Rates(rates), POINT + 0.01, 0.3)


def assigned(x, view, value):
    view(x).copy_(value)
    return x


def test_a_stretched_view_truths_whole_numbers_and_odd_norms():
    def rates(t, y):
        wide = (first := y.new_zeros(1)).expand(6)
        first += y[1]
        cut = torch.zeros(6, dtype=torch.long).copy_(3 * y)
        small = wide + ((y > 0) + (y > 1)) * y + cut * y + y.norm(p=-np.inf) + y.norm(p=0)
        return y + 1e-6 * small

    assert_as_torch(Rates(rates), POINT + np.arange(1, 7) / 100, 0.3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda t, y: y.sort().values, "uses PyTorch's sort"),
        (lambda t, y: y if t > 1 else -y, "Use torch.where"),
        (lambda t, y: y * y.detach(), "detach"),
        (lambda t, y: y * y.tolist()[0], "PyTorch's tolist"),
        (lambda t, y: y * torch.from_numpy((y > 0).numpy()), "PyTorch's numpy"),
        (lambda t, y: y + 1e-6 * torch.tensor([y[1]]), "torch.stack"),
        (lambda t, y: y + assigned(torch.zeros(6, 6), torch.diagonal, 1e-6 * y)[0], "diagonal"),
        (lambda t, y: y * assigned(torch.ones(6) > 0, lambda x: x[1:], y[1:] > 0), "torch.bool"),
        (lambda t, y: y * (y.long() & 1), "whole numbers"),
        (lambda t, y: y // 0.3, "floor_divide"),
        (lambda t, y: y[1:], r"RuntimeError.* It gets y of shape \(6,\)"),
    ],
)
def test_refusals(function, words):
    with pytest.raises(JobError, match=words):
        Model.from_torch(Rates(function), POINT)
