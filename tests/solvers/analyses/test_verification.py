"""`solver.verify` reports the error that closed forms show."""

import numpy as np
import pytest

import sensemble
from sensemble_solvers.analyses.passes import Passes
from sensemble_solvers.analyses.verification import repeats, sample
from tests.jobs import LORENZ, decay, decay_fit, one_state, sir


@pytest.mark.parametrize("solver", [{"rtol": 1e-3}, {"method": "tsit5"}, {"dtype": "float32"}])
def test_the_error_reported_is_the_true_one(solver):
    """x = cos(wt), so dx/dw = -t sin(wt)."""
    model = {
        "states": {"x": 1, "v": 0},
        "parameters": {"w": 2},
        "equations": {"x": "v", "v": "-w^2*x"},
    }
    job = {"model": model, "time": {"end": 10, "save": {"every": 0.5}}, "outputs": ["x"]}
    job |= {"analysis": {"kind": "jacobian"}, "solver": solver | {"verify": True}}
    result = sensemble.run(job)
    t, found = result["t"], result.verification
    states = np.abs(result["y"][0, :, 0] - np.cos(2 * t)).max()
    slopes = -t * np.sin(2 * t)
    derivatives = np.abs(result["jacobian"][0, :, 0, 0] - slopes).max() / np.abs(slopes).max()
    assert (found.states, found.derivatives) == pytest.approx((states, derivatives), rel=0.05)
    assert found.method != result.route.method
    assert found.rtol == pytest.approx(found.asked / 1000)
    assert result.warnings == []


def test_a_long_chaotic_run_is_warned_of():
    job = {"model": LORENZ, "ensemble": {"grid": {"rho": [0.5, 28]}}, "time": {"end": 50}}
    result = sensemble.run(job | {"solver": {"verify": {"rtol": 1e-13}}})
    assert (result.verification.worst_member, result.verification.derivatives) == (1, None)
    assert result.verification.states > 0.01
    assert "far above rtol 1e-06" in result.warnings[0]


def test_an_output_below_atol_is_warned_of():
    job = decay(model=one_state("-k*y", 1e-12, k=1), time={"save": [30]}, solver={"verify": True})
    result = sensemble.run(job)
    assert result["y"][0, 0, 0] != pytest.approx(1e-12 * np.exp(-30), rel=0.01, abs=0)
    assert "lower solver.atol" in result.warnings[0]


def test_stiff_and_failed_members_each_get_their_due():
    ensemble = {"values": {"k": [1, 1e9, None]}}
    job = decay(model=one_state("k*(cos(t) - y)", k=1), ensemble=ensemble, solver={"verify": 10})
    found = sensemble.run(job).verification
    assert (found.members, found.method) == (2, "dop853, rodas4")
    assert found.states < 1e-5


@pytest.mark.parametrize("job", [sir("sobol"), sir("bands"), sir("local"), decay_fit(50)])
def test_every_analysis_can_be_verified_and_is_unchanged_by_it(job):
    plain, checked = sensemble.run(job), sensemble.run(job | {"solver": {"verify": 7}})
    assert (plain.verification, checked.verification.members, checked.warnings) == (None, 7, [])
    assert 0 < checked.verification.states < 1e-4
    for name in plain:
        np.testing.assert_array_equal(checked[name], plain[name])


def test_another_engine_can_give_the_second_opinion():
    found = sensemble.run(decay(solver={"verify": {"engine": "diffrax"}})).verification
    assert (found.engine, found.members) == ("diffrax", 1)
    assert 0 < found.states < 1e-5


@pytest.fixture
def plant(monkeypatch):
    """Gives the engine a fault: `spoil` changes its arrays, knowing each member's k and rtol."""
    run = Passes.run

    def planting(spoil):
        def spoiled(passes):
            found = run(passes)
            spoil(passes.arrays, passes.batch.members[0].array[:, 0], passes.batch.rtol)
            return found

        monkeypatch.setattr(Passes, "run", spoiled)

    return planting


def many_decays(size, verify):
    table = np.random.default_rng(1).lognormal(0, 0.5, (size, 2))
    job = decay(model=one_state("-k*y", 1, k=1), time={"save": [0.5, 1]}, solver={"verify": verify})
    return job | {"ensemble": {"columns": ["k", "y"], "tensor": table}}, table[:, 0]


@pytest.mark.parametrize("sign", ["odd", "hasty", "extreme"])
def test_one_wrong_member_among_many_is_found(plant, monkeypatch, sign):
    """The hasty one's error is in no entry that the search for suspects reads."""
    if sign == "hasty":
        monkeypatch.setattr(sample, "_BLOCK", 4096)
        monkeypatch.setattr(sample, "_MOST_ENTRIES", {"y_final": 1})
    job, rates = many_decays(20_000, True)

    def spoil(arrays, k, rtol):
        is_struck = (k == rates[12_345]) & (rtol == 1e-6)
        arrays["y"][is_struck] *= -80 if sign == "extreme" else 1.003
        arrays["steps"][is_struck] //= 2 if sign == "hasty" else 1

    plant(spoil)
    result = sensemble.run(job)
    found = result.verification
    assert (found.members, found.inaccurate, found.worst_member) == (32, 1, 12_345)
    assert "1 of the 32 members compared" in result.warnings[0]


@pytest.mark.parametrize("verify", ["all", {"members": "all"}])
def test_all_members_are_compared_a_block_at_a_time(plant, monkeypatch, verify):
    monkeypatch.setattr(repeats, "_MOST_IN_A_BLOCK", 300)
    (job, rates), sizes = many_decays(1000, verify), []

    def spoil(arrays, k, rtol):
        sizes.append(len(k))
        if rtol == 1e-6:
            arrays["y"][k > 2] *= 1.01
            arrays["y"][k == rates[700]] += 10

    plant(spoil)
    found, wrong = sensemble.run(job).verification, {700, *np.flatnonzero(rates > 2)}
    assert (found.members, found.inaccurate, found.worst_member) == (1000, len(wrong), 700)
    assert max(sizes[1:]) == 300


@pytest.mark.parametrize(("verify", "needed"), [(True, 500), ({"max_step": 2e-4}, 4000)])
def test_the_second_solve_does_not_share_the_blind_spots_of_long_steps(plant, verify, needed):
    def spoil(arrays, k, rtol):
        arrays["y"][arrays["steps"] < needed] *= 2

    plant(spoil)
    assert sensemble.run(many_decays(3, verify)[0]).verification.inaccurate == 3


def test_a_wrong_final_value_counts(plant):
    def spoil(arrays, k, rtol):
        arrays["y_final"] *= 2 if rtol == 1e-6 else 1

    plant(spoil)
    assert sensemble.run(many_decays(3, True)[0]).verification.inaccurate == 3


@pytest.mark.parametrize("rates", [[None] * 40, [1] * 40, [1, None, 1e300, -1e300, 0] * 8])
def test_suspects_are_sought_among_failed_equal_and_wild_members(rates):
    job = decay(model=one_state("-k*y", 1, k=1), ensemble={"values": {"k": rates}})
    result = sensemble.run(job | {"solver": {"verify": 39, "max_steps": 200}})
    solved = np.count_nonzero(result["status"] == 0)
    assert solved - 1 <= result.verification.members <= solved
    assert result.verification.inaccurate == 0
