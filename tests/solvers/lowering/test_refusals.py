"""A bad job is refused with the field, the cause and the remedy."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sensemble
from sensemble import Job, JobError
from sensemble_solvers.analyses import lower
from tests.jobs import DECAY, decay, one_state


def sample(**distribution):
    return {"sample": {"size": 4, "distributions": {"k": distribution}}}


def loss(terms, **more):
    return {"kind": "gradient", "loss": terms, **more}


def part(section, **fields):
    return {"model": DECAY | {section: [fields]}}


def curve(section, **fields):
    return {"model": DECAY | {section: {"u": fields}}}


REFUSALS = [
    ({"modle": 1}, "modle", "Did you mean 'model'?"),
    ({"solver": {"rtoll": 1}}, "solver.rtoll", "Did you mean 'rtol'?"),
    ({"solver": {"engine": "difrax"}}, "solver.engine", "Did you mean 'diffrax'?"),
    ({"solver": {"method": "Tsit5"}}, "solver.method", "Did you mean 'tsit5'?"),
    ({"solver": {"engine": "fused", "method": "dopri8"}}, "solver.method", "fused has no method"),
    ({"solver": {"engine": "fused", "device": "gpu:99"}}, "solver.device", "finds no gpu:99"),
    ({"solver": {"device": "npu"}}, "solver.device", "unknown device"),
    ({"solver": {"dtype": "float16"}}, "solver.dtype", "unknown value 'float16'"),
    ({"solver": {"rtol": 1e-16}}, "solver.rtol", "float64 cannot reach"),
    ({"solver": {"rtol": 1e6}}, "solver.rtol", "at most 0.5"),
    ({"solver": {"atol": 0}}, "solver.atol", "above 0"),
    ({"solver": {"atol": {"x": 1}}}, "solver.atol", "'x' is not a state"),
    ({"solver": {"atol": [1, 1]}}, "solver.atol", "one for each state: 1"),
    ({"solver": {"max_steps": True}}, "solver.max_steps", "not true"),
    ({"analysis": {"kind": "jacobain"}}, "analysis.kind", "Did you mean 'jacobian'?"),
    ({"analysis": {"wrt": ["k"]}}, "analysis.wrt", "Set kind to"),
    ({"analysis": {"kind": "jacobian", "wrt": ["K"]}}, "analysis.wrt", "Did you mean 'k'?"),
    ({"analysis": {"kind": "jacobian", "wrt": ["k", "k"]}}, "analysis.wrt", "twice"),
    ({"analysis": {"kind": "jacobian", "mode": "adjoint"}}, "analysis.mode", "use kind vjp"),
    ({"analysis": {"kind": "vjp"}}, "analysis.cotangent", "missing"),
    ({"analysis": {"kind": "vjp", "cotangent": [[1, 2]]}}, "analysis.cotangent", "[1, 2, 1]"),
    ({"analysis": loss({})}, "analysis.loss", "Give sum, integral or final"),
    ({"analysis": loss({"sum": ["y", "yy"]})}, "analysis.loss.sum[1]", "Did you mean 'y'?"),
    ({"analysis": loss({"sum": "y"}, data={"d": [1]})}, "analysis.data.d", "[time] = [2]"),
    ({"analysis": loss({"sum": "y"}, data={"k": [1, 2]})}, "analysis.data.k", "already"),
    ({"analysis": loss({"integral": "d"}, data={"d": [1, 2]})}, "analysis.loss.integral", "sum"),
    ({"outputs": ["k"]}, "outputs", "'k' is a parameter"),
    ({"model": DECAY | {"sbml": "a.xml"}}, "model.equations", "brings its own"),
    (part("reactions", equation="y", rate=1), "model.reactions[0].equation", "0 arrows"),
    (part("reactions", equation="Y ->", rate=1), "model.reactions[0].equation", "mean 'y'?"),
    (part("reactions", equation="k -> y", rate=1), "model.reactions[0].equation", "parameter"),
    (part("reactions", equation="y y ->", rate=1), "model.reactions[0].equation", "+ signs"),
    (part("reactions", equation="y ->", rate="kk"), "model.reactions[0].rate", "mean 'k'?"),
    (part("doses", state="k", amount=1, at=0), "model.doses[0].state", "is a parameter"),
    (part("doses", state="y", amount=1, at="y"), "model.doses[0].at", "parameters"),
    (part("doses", state="y", amount=1, at=0, count=2), "model.doses[0].every", "interval"),
    (part("doses", state="y", amount=1, at=0, every=0), "model.doses[0].every", "above 0"),
    (part("doses", state="y", amount=1, at=0, duration=-1), "model.doses[0].duration", "bolus"),
    (part("doses", state="y", amount=1, at=0) | {"time": {"end": -1}}, "model.doses", "backward"),
    (part("events", at=1), "model.events[0]", "does nothing"),
    (part("events", at=1, when="y < 1", stop=True), "model.events[0]", "exactly one of"),
    (part("events", at=1, set={"k": 1}), "model.events[0].set", "Make it a state"),
    (part("events", when="y == 1", stop=True), "model.events[0].when", "< or >"),
    (curve("inputs", times=[1, 0], values=[1, 2]), "model.inputs.u.times", "Sort"),
    (curve("inputs", times=[0, 1], values=[1, None]), "model.inputs.u.values", "missing"),
    (curve("tables", x=[0, 1], values=[1]), "model.tables.u.values", "as many"),
    ({"model": DECAY | {"equations": {}}}, "model.equations", "'y' has no equation"),
    ({"model": DECAY | {"states": {"t": 1}}}, "model.states.t", "reserved for time"),
    ({"model": DECAY | {"states": {"a b": 1}}}, "model.states['a b']", "not a name"),
    ({"model": DECAY | {"parameters": {"k": [1, 2]}}}, "model.equations.y", "ensemble"),
    ({"model": one_state("-k*y", k="2*j", j=1)}, "model.parameters.k", "model.definitions"),
    ({"model": one_state("-k*y", k="1/0")}, "model.parameters.k", "finite"),
    ({"model": one_state("-k*y", k="2*pi", pi=3)}, "model.parameters.k", "cannot use 'pi'"),
    ({"time": {"end": 1, "save": 0.1}}, "time.save", "{every: 0.1}"),
    ({"model": one_state("-y", "t")}, "model.states.y", "cannot depend"),
    ({"model": one_state("-y", y=1)}, "model.parameters.y", "already a state"),
    ({"ensemble": {}}, "ensemble", "exactly one of"),
    ({"ensemble": {"values": {"kk": [1]}}}, "ensemble.values", "Did you mean 'k'?"),
    ({"ensemble": {"values": {"k": [1], "y": [1, 2]}}}, "ensemble.values", "use grid"),
    ({"ensemble": {"values": {"k": [1, "x"]}}}, "ensemble.values.k", "entry [1] is 'x'"),
    ({"ensemble": {"values": {"k": []}}}, "ensemble.values.k", "at least one"),
    ({"ensemble": {"values": {"k": np.array([1j])}}}, "ensemble.values.k", "real numbers"),
    ({"ensemble": {"columns": ["k"], "tensor": [[1, 2]]}}, "ensemble.tensor", "[1, 1]"),
    ({"ensemble": {"columns": ["k"], "tensor": [[1], []]}}, "ensemble.tensor", "differ in length"),
    ({"ensemble": {"columns": ["k"], "tensor": "abc"}}, "ensemble.tensor", "Client"),
    ({"ensemble": {"grid": {"k": {"geomspace": [0, 1, 3]}}}}, "ensemble.grid.k.geomspace", "0"),
    ({"ensemble": sample(uniform=[2, 1])}, "ensemble.sample.distributions.k", "Swap"),
    ({"ensemble": sample(normal=[0, -1])}, "ensemble.sample.distributions.k.normal[1]", "above"),
    ({"time": {"save": {"every": 1}}}, "time.end", "missing"),
    ({"time": {"end": 1, "save": [2]}}, "time.save", "outside the span"),
    ({"time": {"save": [-1, 1]}}, "time.save", "both sides"),
    ({"time": {"save": [[1], [2]]}}, "time.save", "[member, time] = [1, 1]"),
    ({"time": {"save": []}}, "time.save", "0 times"),
    ({"time": {"end": 1, "save": {"every": 1e-300}}}, "time.save.every", "limit"),
    ({"time": {"end": float("inf")}}, "time.end", "finite"),
    ({"time": {"start": 1e9, "end": 1e9 + 9}, "solver": {"dtype": "float32"}}, "time", "float64"),
    (
        {
            "ensemble": {"grid": {"k": {"linspace": [0, 1, 10**9]}}},
            "time": {"end": 1, "save": {"count": 1000}},
        },
        "ensemble",
        "the result would take 8.03 TB",
    ),
]


@pytest.mark.parametrize(("parts", "field", "words"), REFUSALS, ids=[row[1] for row in REFUSALS])
def test_refusal(parts, field, words):
    with pytest.raises(JobError) as refusal:
        sensemble.run(decay(**parts))
    assert refusal.value.field == field
    assert words in refusal.value.reason


def test_several_faults_are_reported_together():
    with pytest.raises(
        JobError, match=r"(?s)model: it is missing.*\ntime\.start: expected a number"
    ):
        Job(time={"start": "soon"})


FULL_JOB = decay(
    model=DECAY
    | {
        "reactions": [{"equation": "y ->", "rate": "f(y)*u"}],
        "doses": [
            {"state": "y", "amount": 1, "at": 1, "duration": 1},
            {"state": "y", "amount": "k", "at": 0, "every": 1, "count": 2},
        ],
        "events": [{"at": 1, "set": {"y": 1}}, {"when": "y < k", "stop": True}],
        "inputs": {"u": {"times": [0, 1], "values": [1, 2], "interpolation": "linear"}},
        "tables": {"f": {"x": [0, 1], "values": [1, 2]}},
    },
    ensemble={"grid": {"k": {"linspace": [1, 2, 2]}, "y": [1]}},
    time={"start": 0, "end": 2, "save": [[1, 2], [1]]},
    outputs=["y"],
    analysis=loss({"sum": ["y*d"], "integral": "y"}, data={"d": [1, 2]}, wrt=["k"]),
    solver={"atol": {"y": 1e-9}, "rtol": 1e-6, "max_steps": 100, "dtype": "auto"},
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "k", "y", "1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["tensor", "every", "k", 1]), inner, max_size=2)
    ),
    max_leaves=4,
)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.integers(0, len(list(places(FULL_JOB))) - 1), JUNK)
def test_junk_in_any_place_is_taken_or_refused(place, junk):
    job = copy.deepcopy(FULL_JOB)
    container, key = list(places(job))[place]
    container[key] = junk
    try:
        assert lower(Job.model_validate(job)).batch(slice(0, 1)).size == 1
    except JobError as refusal:
        assert refusal.field  # noqa: PT017
