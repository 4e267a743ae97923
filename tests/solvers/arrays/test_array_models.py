"""Arrays beside the rest of a model, against closed forms."""

import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import sensemble
from sensemble import JobError
from tests.jobs import TIGHT

K = np.array([0.3, 0.5, 0.9])
DECAY = {"states": {"y": [1, 2, 3]}, "parameters": {"k": K}, "equations": {"y": "-k*y"}}
MODES = pytest.mark.parametrize("mode", ["forward", "adjoint"])


def gradient(model, time, loss, mode="auto", solver=None, ensemble=None, **analysis):
    analysis |= {"kind": "gradient", "loss": loss, "mode": mode}
    parts = {"time": time, "ensemble": ensemble, "solver": TIGHT | (solver or {})}
    return sensemble.run({"model": model, "analysis": analysis} | parts)


def slopes(exact, *point):
    """By complex steps."""
    return [
        np.imag(exact(*(np.array(point) + 1e-30j * step))) * 1e30 for step in np.eye(len(point))
    ]


def assert_close(found, wanted, tolerance=2e-7):
    np.testing.assert_allclose(np.ravel(found), np.ravel(wanted), tolerance, tolerance)


def test_names_stand_for_entries(either_form):
    model = DECAY | {"definitions": {"pairs": "y[:2, None]*y"}}
    result = sensemble.run(
        {
            "model": model,
            "ensemble": {"values": {"y": [[1, 2, 3], [4, 5, 6]], "k[-1]": [1, 2]}},
            "time": {"save": [1]},
            "outputs": ["pairs[1,2]", "y"],
            "analysis": {"kind": "jacobian", "wrt": ["k[2]", "y[1]", "k[0]"]},
            "solver": TIGHT | {"atol": {"y": 1e-11, "y[0]": 1e-12}},
        }
    )
    assert result.labels.output == ["pairs[1, 2]", "y[0]", "y[1]", "y[2]"]
    assert result.labels.column == ["y[0]", "y[1]", "y[2]", "k[2]"]
    a, b, c = np.array([4, 5, 6]) * np.exp([-0.3, -0.5, -2])
    wanted = [[-b * c, b * c / 5, 0], [0, 0, -a], [0, b / 5, 0], [-c, 0, 0]]
    assert_close(result["jacobian"][1], wanted)


@MODES
def test_doses_and_events_on_entries_and_on_whole_arrays(mode, either_form):
    model = DECAY | {"parameters": {"k": K, "lag": 0.4, "level": 2}}
    model["doses"] = [{"state": "y[1]", "amount": 1, "at": "lag"}]
    model["events"] = [{"when": "y[2] < level", "set": {"y": "y + [0, 2, 0]", "y[0]": 5}}]

    def exact(k0, k1, k2, lag, level):
        left = 1 - np.log(3 / level) / k2
        middle = 2 * np.exp(-k1) + np.exp(-k1 * (1 - lag)) + 2 * np.exp(-k1 * left)
        return 5 * np.exp(-k0 * left) + middle + 3 * np.exp(-k2)

    result = gradient(model, {"end": 1}, {"final": "sum(y)"}, mode)
    assert_close(result["gradient"], slopes(exact, *K, 0.4, 2))


@MODES
def test_the_time_of_a_stop_is_a_loss(mode, either_form):
    model = DECAY | {"parameters": {"k": 0.5}, "events": [{"when": "y @ y < 1", "stop": True}]}
    result = gradient(model, {"end": 10}, {"final": "t"}, mode, wrt=["k", "y"])

    def exact(k, *y):
        return np.log(np.dot(y, y)) / (2 * k)

    assert result["status"].tolist() == [1]
    assert_close(result["gradient"], slopes(exact, 0.5, 1, 2, 3))


@pytest.mark.slow
@MODES
def test_linear_controls_up_to_each_members_own_end(mode, either_form):
    model = {"states": {"y": 0}, "parameters": {"c": [1, 3, 2], "T": 2}, "equations": {"y": "u"}}
    model["inputs"] = {"u": {"times": [0, 1, 3], "values": "c"}}
    loss, ends = {"final": "y + t^2", "integral": "u"}, [1.5, 2.5, -1]
    result = gradient(
        model, {"end": "T", "save": {"count": 3}}, loss, mode, None, {"values": {"T": ends}}
    )

    def exact(a, b, c, end):
        return a + b + 2 * b * (end - 1) + (c - b) * (end - 1) ** 2 / 2 + end**2

    assert result["status"].tolist() == [0, 0, 5]
    assert_close(result["t"][:2], [[0, 0.75, 1.5], [0, 1.25, 2.5]])
    assert_close(result["gradient"][:2], [slopes(exact, 1, 3, 2, end) for end in ends[:2]])


def test_a_save_at_the_end_moves_with_it_and_later_ones_are_padding():
    job = {"model": DECAY | {"parameters": {"k": 1, "T": 2}}, "analysis": {"kind": "jacobian"}}
    job |= {"outputs": ["y[0]"], "solver": TIGHT}
    assert_close(
        sensemble.run(job | {"time": {"end": "T"}})["jacobian"], np.exp(-2) * np.array([-2, -1])
    )
    fixed = sensemble.run(job | {"time": {"end": "T", "save": [1, 3]}})
    assert_close(fixed["jacobian"], [-np.exp(-1), 0, np.nan, np.nan])


def test_arrays_of_data_and_a_sparse_matrix(either_form):
    matrix = sparse.csr_array([[-1, 0, 0.5], [0, -2, 0], [0.25, 0, -1]])
    model = DECAY | {"parameters": {"k": 0.7}, "constants": {"L": matrix}}
    model["equations"] = {"y": "k*L @ y - y @ (-L/2)*k + k/2*transpose(L) @ y"}
    seen = [[[1, 0, 2], [None] * 3]]
    result = gradient(model, {"save": [1, 2]}, {"sum": "sum((y - seen)^2)"}, data={"seen": seen})

    def exact(k):
        return np.sum((expm(k * (matrix + matrix.T).toarray()) @ [1, 2, 3] - [1, 0, 2]) ** 2)

    assert_close(result["gradient"], slopes(exact, 0.7))


@pytest.mark.slow
def test_members_that_fail_either_way_are_left_out_of_the_shared_gradient(either_form):
    """One blows up. The other's loss is finite, but its slope is not."""
    model = {"states": {"y": 1}, "parameters": {"w": [0.25, 0.75], "a": 1}}
    model["equations"] = {"y": "sum(w)*y^2"}
    y, a = np.linspace(0.1, 0.5, 40), np.ones(40)
    y[3], a[20] = 5, 0
    loss, values = {"final": "y + sqrt(a + w[0] - 0.25)"}, {"values": {"y": y, "a": a}}
    result = gradient(model, {"end": 1}, loss, "adjoint", None, values, shared=["w"], wrt=["y"])
    assert np.flatnonzero(result["status"]).tolist() == [3, 20]
    total = np.delete((y / (1 - y)) ** 2, [3, 20]).sum()
    assert_close(result["shared_gradient"], [total + 38 / 2, total])
    assert any("leaves out the 2 of 40" in warning for warning in result.warnings)


def layer(activation, width=40, members=70):
    random = np.random.default_rng(0)
    parameters = {"A": random.normal(size=(width, 5)), "B": random.normal(size=(5, width)) / width}
    model = {"states": {"y": np.ones(5)}, "parameters": parameters}
    model["equations"] = {"y": f"B @ {activation.format('(A @ y)')}"}
    return model, {"values": {"y": random.normal(size=(members, 5))}}


def test_the_shared_gradient_has_the_same_bits_on_any_number_of_threads(monkeypatch):
    (model, ensemble), found = layer("tanh{}"), []
    for threads in "125":
        monkeypatch.setenv("SENSEMBLE_THREADS", threads)
        result = gradient(
            model, {"end": 1}, {"final": "y @ y"}, ensemble=ensemble, shared=["A", "B"]
        )
        found.append(result["shared_gradient"].tobytes())
    assert len(set(found)) == 1


@pytest.mark.slow
def test_the_kinks_of_a_large_array_are_resolved_without_events():
    """SciPy integrates the variational equation, in steps too short to miss a kink."""
    model, ensemble = layer("relu{}", members=3)
    a, b = model["parameters"].values()

    def rates(_, state):
        y, s = state[:5], state[5:].reshape(5, 5)
        return np.append(b @ np.maximum(a @ y, 0), b @ ((a @ y > 0)[:, None] * a) @ s)

    solver = {"rtol": 1e-8, "atol": 1e-8}
    result = gradient(
        model, {"end": 4}, {"final": "sum(y)"}, "adjoint", solver, ensemble, wrt=["y"]
    )
    assert not result.warnings
    for start, found in zip(ensemble["values"]["y"], result["gradient"], strict=True):
        end = solve_ivp(rates, (0, 4), np.append(start, np.eye(5)), rtol=1e-12, atol=1e-12).y[:, -1]
        assert_close(found, end[5:].reshape(5, 5).sum(axis=0), 1e-6)


@pytest.mark.parametrize(
    ("activation", "is_warned"),
    [
        ("where({0} > 0, {0}, expm1({0}))", False),
        ("({0} > 0)", True),
        ("floor{}", True),
        ("atan2({}, -1)", True),
        ("atan2({}, 1)", False),
    ],
)
def test_a_jump_within_a_large_array_earns_a_warning(activation, is_warned):
    from sensemble_solvers.analyses import lower

    job = {"model": layer(activation)[0], "time": {"end": 1}, "analysis": {"kind": "jacobian"}}
    assert bool(lower(sensemble.Job(**job)).equations.warnings) == is_warned


@pytest.mark.parametrize(
    ("pulse", "area"),
    [("t > a and t < a + 0.5", 0.5), ("relu(1 - abs(t - a))", 1), ("(t - a)^2 < 0.25", 1)],
)
def test_a_short_pulse_in_each_entry_of_a_large_array_is_found(pulse, area):
    model = {"states": {"y": np.zeros(201)}, "constants": {"a": np.linspace(50, 51, 201)}}
    job = {"model": model | {"equations": {"y": pulse}}, "time": {"end": 1000}, "solver": TIGHT}
    assert_close(sensemble.run(job)["y"], np.full(201, area))


@pytest.mark.slow
def test_a_stiff_field_of_many_states_uses_its_band():
    """A sine is an eigenvector. The integral's row of the Jacobian is full."""
    count = 20_000
    x = np.arange(count) / count
    model = {"states": {"u": "sin(2*pi*x)"}, "parameters": {"D": 0.01}, "constants": {"x": x}}
    model["equations"] = {"u": f"D*{count}^2*(roll(u, 1) - 2*u + roll(u, -1))"}
    result = gradient(
        model, {"end": 1}, {"integral": "mean(u^2)"}, solver={"rtol": 1e-6, "atol": 1e-6}
    )
    rate = 8 * count**2 * np.sin(np.pi / count) ** 2
    assert result.route.method == "rodas5p"
    assert_close(
        result["gradient"], slopes(lambda d: (1 - np.exp(-rate * d)) / (2 * rate * d), 0.01), 1e-5
    )


@pytest.mark.slow
def test_a_million_shared_entries_and_a_hundred_thousand_states():
    weights, start = np.full((110_000, 10), 0.1), np.linspace(1, 2, 110_000)
    model = {
        "states": {"y": start},
        "parameters": {"W": weights},
        "equations": {"y": "-sum(W, 1)*y"},
    }
    result = gradient(model, {"end": 1}, {"final": "sum(y)"}, shared=["W"])
    assert_close(result["shared_gradient"], np.repeat(-start / np.e, 10))


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        (
            {"model": DECAY | {"equations": {"y": "1 + k*y[:2]"}}},
            "model.equations.y",
            r"'k\*y\[:2\]'.*\(3,\) and \(2,\)",
        ),
        ({"model": DECAY | {"equations": {"y": "y[:2]"}}}, "model.equations.y", r"\(2,\).*\(3,\)"),
        ({"model": DECAY | {"equations": {"y": "y[k[0]]"}}}, "model.equations.y", "whole number"),
        ({"model": DECAY | {"parameters": {"k": [1, None, 2]}}}, "model.parameters.k", "entry 1"),
        (
            {"model": DECAY | {"parameters": {"k": sparse.eye_array(3)}}},
            "model.parameters.k",
            "constants",
        ),
        (
            {"model": DECAY | {"states": {"y": {"shape": [9000] * 2, "value": 0}}}},
            "model.states.y",
            "20,000,000",
        ),
        (
            {"model": DECAY | {"doses": [{"state": "y", "amount": 1, "at": 0}]}},
            "model.doses",
            r"y\[0\]",
        ),
        ({"outputs": ["y[3]"]}, "outputs", r"\(3,\)"),
        ({"outputs": ["y", "y[0]"]}, "outputs", "twice"),
        ({"ensemble": {"values": {"y": [1, 2]}}}, "ensemble.values.y", r"\(3,\)"),
        ({"analysis": {"kind": "gradient", "loss": {"sum": "y^2"}}}, "analysis.loss.sum", "sum"),
        (
            {"analysis": {"kind": "fit", "loss": {"sum": "y[0]"}, "wrt": "k", "shared": "k"}},
            "analysis.wrt",
            "shared",
        ),
        ({"time": {"end": "k[0]", "save": {"every": 1}}}, "time.save.every", "count"),
        (
            {"time": {"end": "k[0]", "save": {"count": 3}}, "analysis": {"kind": "jacobian"}},
            "time.save.count",
            "move",
        ),
        (
            {"model": layer("tanh{}")[0], "solver": {"method": "taylor"}},
            "solver.method",
            "unrolled",
        ),
        (
            {"model": layer("tanh{}")[0], "solver": {"engine": "diffeqgpu"}},
            "solver.engine",
            "too large",
        ),
    ],
)
def test_refusal(change, field, words):
    with pytest.raises(JobError, match=words) as refusal:
        sensemble.run({"model": DECAY, "time": {"end": 1}} | change)
    assert refusal.value.field == field


def test_a_float32_shared_gradient_of_many_members_keeps_its_digits():
    model = {"states": {"y": 1}, "parameters": {"k": [0.1, 0.2]}, "equations": {"y": "-sum(k)*y"}}
    solver, count = {"dtype": "float32", "rtol": 1e-5, "atol": 1e-6}, 300_000
    ensemble = {"values": {"y": np.ones(count)}}
    result = gradient(model, {"end": 1}, {"final": "y"}, "auto", solver, ensemble, shared=["k"])
    assert result["shared_gradient"].dtype == np.float32
    assert_close(result["shared_gradient"], [-count * np.exp(-0.3)] * 2, 1e-5)


def test_long_float32_sums_keep_their_digits():
    """Along each axis, and of a constant."""
    start, solver = np.full((50_000, 8), 0.1), {"dtype": "float32", "rtol": 1e-5, "atol": 1e-7}
    model = {"states": {"y": start}, "parameters": {"k": 0.3}, "constants": {"c": start}}
    model["equations"] = {"y": "-10*mean(c, 0)*k*mean(y, 0)"}
    result = gradient(model, {"end": 1}, {"final": "sum(y)"}, solver=solver)
    assert_close([result["loss"][0], -result["gradient"][0, 0]], [4e4 * np.exp(-0.3)] * 2, 1e-5)
