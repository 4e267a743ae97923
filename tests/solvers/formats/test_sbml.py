"""SBML: a sample of the SBML Test Suite, and names and derivatives against closed forms."""

import sys

import libsbml
import numpy as np
import pytest

import sensemble
from benchmarks.sbml_suite import UNSUPPORTED, judge, tags_of
from tests.jobs import TIGHT
from tests.public_data import DATA, needs
from tests.solvers.formats.sbml_models import sbml

DECAY = {"species": {"S": 3}, "reactions": {"R": ("S", None, "cell*k*t*S", {"k": 0.5})}}
CASES = sorted((DATA / "sbml").glob("0*"))
NAMED = ("00748", "00941", "00952", "00985", "01142", "01174", "01261", "01520", "01592", "01779")
SAMPLE = CASES[::25] + [case for case in CASES if case.name in NAMED]


@needs("sbml")
@pytest.mark.parametrize("case", SAMPLE, ids=lambda case: case.name)
@pytest.mark.slow
def test_a_sample_of_the_suite(case):
    verdict, details = judge(case)
    if UNSUPPORTED.keys() & tags_of(case):
        assert (verdict, "not supported" in details) == ("refused", True)
    else:
        assert (verdict, details) == ("passed", "")


def run(text, **parts):
    job = {"model": {"sbml_text": text} | parts.pop("model", {}), "time": {"end": 1}}
    return sensemble.run(job | {"solver": TIGHT} | parts)


def test_names_and_their_defaults():
    text = sbml(**DECAY, parameters={"t": 2})
    result = run(text, ensemble={"values": {"S": [3, 5]}}, analysis={"kind": "jacobian"})
    assert (result.labels.output, result.labels.wrt) == (["S"], ["sbml.t", "R.k", "S"])
    y = np.array([3, 5]) * np.exp(-1)
    np.testing.assert_allclose(result["jacobian"][:, 0, 0].T, [-y / 2, -2 * y, y / [3, 5]], 1e-7)
    outputs = ["amount(S)", "concentration(S)", "R", "cell"]
    changed = run(text, outputs=outputs, model={"parameters": {"R.k": 1}, "states": {"S": "2/2"}})
    np.testing.assert_allclose(changed["y"].ravel(), [*np.exp(-2) * np.array([2, 1, 4]), 2], 1e-7)


def test_a_growing_compartment_and_an_initial_assignment(way):
    """The amount is cell(0) S(0) exp(-k t), the size 2 + g t, and S(0) is 3 a."""
    reactions = {"R": ("S", None, "cell*k*S", {})}
    text = sbml(
        {"S": 0}, {"k": 0.5, "g": 1, "a": 2}, reactions, {"cell'": "g"}, initial={"S": "3*a"}
    )
    analysis = {"kind": "gradient", "mode": way.mode, "loss": {"sum": "S + amount(S)"}}
    solver = TIGHT | {"engine": way.engine, "method": way.method}
    total = 12 * np.exp(-0.5) * (1 / 3 + 1)
    for wrt, wanted in (
        (["k", "g", "a"], [-total, -12 * np.exp(-0.5) / 9, total / 2]),
        (["a", "S"], [0, total / 6]),
    ):
        result = run(text, analysis=analysis | {"wrt": wrt}, solver=solver)
        np.testing.assert_allclose(result["loss"], total, 1e-7)
        np.testing.assert_allclose(result["gradient"][0], wanted, 1e-7)


def test_simultaneous_events_read_the_values_at_their_trigger(way):
    """They swap x = a t and y = b at the time T."""
    events = [("time >= T", {"x": "y"}), ("time >= T", {"y": "x"})]
    parameters = {"x": 0, "y": 0, "a": 2, "b": 5, "T": 0.4}
    text = sbml(parameters=parameters, rules={"x'": "a"}, events=events, initial={"y": "b"})
    analysis = {"kind": "gradient", "mode": way.mode, "loss": {"sum": "x + 10*y"}}
    result = run(
        text, analysis=analysis, solver=TIGHT | {"engine": way.engine, "method": way.method}
    )
    np.testing.assert_allclose(result["y"].ravel(), [5 + 2 * 0.6, 0.8])
    np.testing.assert_allclose(result["gradient"][0], [0.6 + 4, 1, -2 + 20], 1e-7)


def cascade(rounds, assignments, **options):
    """At the time T, `on` turns 1 so many times, and only then does the last event get its turn."""
    events = [
        ("time >= T", {"on": "1", "n": "1"}, {"priority": 3}),
        ("on > 0.5", {"on": "0"}, {"priority": 2}),
        (f"on < 0.5 && n > 0 && n < {rounds}", {"on": "1", "n": "n + 1"}, {"priority": 2}),
        ("on > 0.5", assignments, {"priority": 1} | options),
    ]
    parameters = {"on": 0, "n": 0, "x": 0, "y": 0, "a": 2, "T": 0.25}
    return sbml(parameters=parameters, rules={"y'": "x"}, events=events)


@pytest.mark.parametrize(
    ("assignment", "options", "share"),
    [
        ("x + a", {"reads_when_triggered": False}, 3),
        ("x + a", {}, 1),
        ("a*n", {}, 3),
        ("x + a", {"reads_when_triggered": False, "persistent": False}, 0),
    ],
)
@pytest.mark.slow
def test_an_event_runs_as_often_as_a_cascade_triggers_it(way, assignment, options, share):
    analysis = {"kind": "gradient", "mode": way.mode, "loss": {"sum": "y"}, "wrt": ["a", "T"]}
    solver = TIGHT | {"engine": way.engine, "method": way.method}
    result = run(cascade(3, {"x": assignment}, **options), analysis=analysis, solver=solver)
    np.testing.assert_allclose(result["loss"], share * 2 * 0.75, 1e-7)
    np.testing.assert_allclose(result["gradient"][0], [share * 0.75, share * -2], 1e-7)


def test_each_waiting_run_has_the_values_of_its_own_trigger():
    """The job's own event sees x become 2, on its way from 1 to 3."""
    text = cascade(3, {"x": "n"})
    own = {"events": [{"when": "x == 2", "set": {"y": "y + 100"}}]}
    np.testing.assert_allclose(run(text, model=own, outputs=["x", "y"])["y"].ravel(), [3, 102.25])


def test_more_waiting_values_than_an_event_can_keep_give_a_status():
    assert run(cascade(30, {"x": "n"}))["status"].item() == 6
    assert run(cascade(30, {"x": "x + 1"}), outputs=["x"])["y"].item() == 1


def delayed(delay, **parts):
    events = [("time >= 0.5", {"x": "a"}, {"delay": delay})]
    return sbml(parameters={"x": 0, "a": 2, "d": 0, "e": 1}, events=events, **parts)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (delayed("0.0"), {}),
        (delayed("60*d"), {}),
        (delayed("e", initial={"e": "2*d"}), {}),
        (delayed("e", rules={"e": "d"}), {}),
        (delayed("e"), {"e": 0}),
    ],
    ids=range(5),
)
def test_a_delay_that_is_a_constant_zero_is_none(text, values):
    result = run(text, model={"parameters": values}, analysis={"kind": "jacobian"})
    assert (result["y"].item(), result.labels.wrt[0]) == (2, "a")


def test_derivatives_by_the_delay_of_an_event_and_by_a_lag():
    parameters, events = (
        {"x": 0, "y": 0, "a": 2, "e": 1, "lag": 0.25},
        [("time >= 0.5", {"x": "a"}, {"delay": "e"})],
    )
    text = sbml(parameters=parameters, events=events, rules={"y'": "delay(x, lag)"})
    result = run(
        text,
        time={"end": 3},
        outputs=["y"],
        analysis={"kind": "jacobian", "wrt": ["a", "e", "lag"]},
    )
    np.testing.assert_allclose(
        [result["y"].item(), *result["jacobian"].ravel()], [2.5, 1.25, -2, -2], 1e-7
    )


def test_a_nonlinear_algebraic_rule():
    parts = {"parameters": {"y": 4, "z": 1}, "rules": {"y'": "-z/2", "": "z^2 - y"}}
    assert run(sbml(**parts), outputs=["z"])["y"].item() == pytest.approx(1.75)
    parts["parameters"] |= {"w": 0}
    with pytest.raises(sensemble.JobError, match="an initial value depends on 'z'"):
        run(sbml(**parts, initial={"w": "z"}))


def test_a_drawing_declared_in_level_2_or_at_fault_does_no_harm():
    document = libsbml.readSBMLFromString(TEXT)
    assert document.setLevelAndVersion(2, 4, False)
    layout = '<layout:listOfLayouts><layout:layout layout:size="big"/></layout:listOfLayouts>'
    for text in (
        libsbml.writeSBMLToString(document),
        TEXT.replace("</model>", f"{layout}</model>"),
    ):
        for name in ("layout", "render"):
            uri = f"http://www.sbml.org/sbml/level3/version1/{name}/version1"
            text = text.replace("<sbml ", f'<sbml xmlns:{name}="{uri}" {name}:required="false" ')
        np.testing.assert_allclose(run(text)["y"].item(), 3 * np.exp(-1), 1e-7)


def test_comparisons_add_up_as_numbers():
    text = sbml(parameters={"x": 0, "a": 2}, rules={"x": "(a > 1) + (a > 0) + (a > 3)"})
    assert run(text, outputs=["x"])["y"].item() == 2


def test_a_model_with_too_many_operations_is_refused(monkeypatch):
    monkeypatch.setattr("sensemble_solvers.limits.IMPORTED_OPERATIONS", 100)
    with pytest.raises(sensemble.JobError, match="operations in all and the limit is 100"):
        run(sbml(parameters={"x": 0, "a": 2}, rules={"x": "factorial(a)"}))


def test_any_other_package_in_level_2_is_refused():
    document = libsbml.readSBMLFromString(TEXT)
    assert document.setLevelAndVersion(2, 4, False)
    text = libsbml.writeSBMLToString(document).replace("<sbml ", f"<sbml {COMP} ")
    with pytest.raises(sensemble.JobError, match="SBML: The L3 package 'comp' cannot"):
        run(text.replace("</model>", "<comp:listOfSubmodels/></model>"))


def test_exact_logarithms_odd_roots_an_instant_and_a_jobs_own_event():
    rules = {"a": "floor(log10(1000)) + root(3, -8)"}
    text = sbml(
        parameters={"a": 0, "b": 0, "c": 0}, rules=rules, events=[("time == 0.5", {"b": "7"})]
    )
    result = run(text, outputs=["a", "b", "c"], model={"events": [{"at": 0.7, "set": {"c": "b"}}]})
    np.testing.assert_allclose(result["y"].ravel(), [1, 7, 7])


@pytest.mark.slow
def test_doses_beside_the_model_from_a_file_and_on_a_server(server, tmp_path):
    (tmp_path / "decay.xml").write_text(sbml(**DECAY, parameters={"t": 2}), encoding="utf-16")
    (tmp_path / "job.yaml").write_text(
        "model: {sbml: decay.xml, parameters: {lag: 0.5}, "
        "doses: [{state: S, amount: 1, at: lag}]}\n"
        "time: {end: 1}\nanalysis: {kind: jacobian, wrt: [lag]}"
    )
    result = server.client.run(tmp_path / "job.yaml")
    np.testing.assert_allclose(result["jacobian"].item(), np.exp(-0.5), 1e-5)
    by_path = {"model": {"sbml": str(tmp_path / "decay.xml")}, "time": {"end": 1}}
    assert "reads no path" in server.http.post("/v1/jobs", json=by_path).json()["detail"]


FROM_FIRST_VALUE = sbml(
    {"S": 0}, {"k": 9, "w": 5}, {"r": ("S", None, "k*S*cell", {})}, initial={"k": "w", "S": "3*w"}
)


@pytest.mark.parametrize(
    ("given", "first"),
    [
        ({"times": [-1, 3], "values": [1, 3]}, 1.5),
        ({"times": [-1, 3], "values": [1, 3], "interpolation": "previous"}, 1),
        ({"times": [0, 0, 3], "values": [7, 2, 3]}, 2),
        ({"times": [0.5, 3], "values": [2, 3]}, 2),
        ({"times": [-2, -1], "values": [1, 3]}, 3),
    ],
)
def test_initial_assignments_read_an_input_at_the_start(given, first):
    model = {"sbml_text": FROM_FIRST_VALUE, "inputs": {"w": given}}
    result = sensemble.run({"model": model, "time": {"end": 1}})
    np.testing.assert_allclose(result["y"].item(), 3 * first * np.exp(-first), 1e-5)


@pytest.mark.parametrize("rule", ["previous", "next"])
def test_initial_assignments_read_a_covariate_at_the_first_row_and_at_resets(rule):
    table = [(1, 0, 2, 1), (2, 1, 0, 4), (1, 1, 0, 2), (1, 0, 3, 3), (2, 2, 0, 1), (1, 2, 0, 2)]
    rows = [dict(zip(("ID", "TIME", "EVID", "w"), row, strict=True)) for row in table]
    records = {"rows": rows, "covariates": rule}
    result = sensemble.run({"model": {"sbml_text": FROM_FIRST_VALUE}, "records": records})
    first = np.array([[1, 3], [4, 4]])
    np.testing.assert_allclose(result["y"][..., 0], 3 * first * np.exp(-first * [1, 2]), 1e-4)


@pytest.mark.parametrize(("growth", "size"), [({}, 10), ({"cell'": "3"}, 13)])
def test_a_dose_into_a_species_with_a_rate_rule_is_an_amount(growth, size):
    text = sbml({"S": 1}, rules={"S'": "-S"} | growth, size=10)
    records = {"rows": [{"TIME": 1, "AMT": 100}, {"TIME": 2}]}
    result = sensemble.run({"model": {"sbml_text": text}, "records": records, "outputs": ["S"]})
    np.testing.assert_allclose(result["y"].item(), np.exp(-2) + 100 / size / np.e, 1e-5)


TEXT = sbml(**DECAY, parameters={"t": 2})
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'
EXTERNAL = """<comp:listOfExternalModelDefinitions>
<comp:externalModelDefinition comp:id="other" comp:source="other.xml"/>
</comp:listOfExternalModelDefinitions></sbml>"""


@pytest.mark.parametrize(
    ("text", "parts", "words"),
    [
        ("<sbml", {}, "not XML"),
        ("<html/>", {}, "not valid SBML"),
        ('<!DOCTYPE a [<!ENTITY b SYSTEM "b.xml">]><a>&b;</a>', {}, "DOCTYPE"),
        ("<a>" * 5000 + "</a>" * 5000, {}, "nests more than"),
        (
            TEXT.replace("<sbml ", f"<sbml {COMP} ").replace("</sbml>", EXTERNAL),
            {},
            "external file",
        ),
        (TEXT.replace("<species ", '<species size="1" '), {}, "SBML: Attribute 'size' is not part"),
        (sbml(parameters={"x": 1}, rules={"x'": "z"}), {}, "the id 'z', which it lacks"),
        (TEXT.replace(' value="2"', ""), {}, "'t' has no value"),
        (TEXT, {"ensemble": {"values": {"k": [1]}}}, "Did you mean 'R.k'"),
        (TEXT, {"model": {"parameters": {"R.kk": 1}}}, "Did you mean 'R.k'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals(text, parts, words):
    with pytest.raises(sensemble.JobError, match=words):
        run(text, **dict(parts))


def test_without_the_extra_the_install_command_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "libsbml", None)
    with pytest.raises(sensemble.JobError, match=r"pip install 'sensemble\[bio\]'"):
        run(TEXT + " ")
