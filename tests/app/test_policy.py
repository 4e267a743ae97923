"""The turns that jobs take, and how one job's chunks are shared among nodes."""

import itertools
import math
import random
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from sensemble_app.workers.dispatch.pending import Flight, Pending
from sensemble_app.workers.dispatch.policy import next_to_run, nodes_for, shortlist

NODES = ["a", "b", "c"]


def pending(owner="owner", seconds_left=0.0, crashes=0, members=100_000, kind="solve", **routing):
    fields = {"id": object(), "owner": owner, "engine": "fused", "device": "cpu", "phase": None}
    fields |= {"members_done": 0, "route": None, "build": None, "run_seconds": 0}
    fields["routing"] = {"kind": kind, **routing}
    row = SimpleNamespace(**fields, crashes=crashes, members=members, member_bytes=8)
    return Pending(row, seconds_left=seconds_left)


def flying(job, seconds=0, node="a"):
    # In the future for 0, so that no pause of the test makes the chunk overdue.
    return Flight(job, (0, 1), node, 0, since=time.monotonic() - (seconds or -1e6))


def claimed(chunks=(), **parts):
    job = pending(**parts)
    job.adopt(job.row, list(chunks))
    return job


def take_off(job, node):
    flight = job.take_off(node, 0, len(NODES), 1)
    flight.since = math.inf
    return flight


def land(flight, seconds_each=1e-3):
    flight.job.fields["build"] = "build"
    flight.job.land(flight, seconds_each * (flight.span[1] - flight.span[0]))


def open_to(job, holders=(), **running):
    return nodes_for(job, {node: running.get(node, []) for node in NODES}, holders)


@pytest.mark.parametrize("capacity", [1, 32])
def test_an_owner_with_many_long_jobs_gets_no_more_than_one_with_one(capacity):
    jobs = [pending("many", 99 - n) for n in range(20)] + [pending("one", 9)]
    running, served, order = [], {}, []
    for ticket in range(1, 81):
        while True:
            waiting = [job for job in jobs if all(each.job is not job for each in running)]
            if job := next_to_run(waiting, running, capacity, served):
                break
            running.pop(0)
        served[job.owner] = ticket
        running.append(flying(job))
        order.append(job)
    assert Counter(order) == {jobs[19]: 40, jobs[20]: 40}


def test_a_short_job_waits_neither_for_long_jobs_nor_for_slow_chunks():
    slow = [flying(pending(owner), 60) for owner in "aaaaabcde"]
    running, short = [*slow, flying(pending("a", 99))], pending("a")
    assert next_to_run([pending("a", 50), short], running, 32, {}) is short
    assert next_to_run([pending("a", 50), short], [], 1, {}) is short


def test_one_owner_cannot_fill_the_worker():
    running, other = [flying(pending("a"), 60) for _ in range(8)], pending("b")
    assert next_to_run([pending("a"), other], running, 32, {}) is other


def test_a_job_that_was_in_two_crashes_runs_alone():
    suspect, fresh = pending("a", crashes=2), pending("b")
    assert next_to_run([fresh, suspect], [flying(pending("c"))], 32, {}) is None
    assert next_to_run([fresh, suspect], [], 32, {}) is suspect
    assert next_to_run([fresh], [flying(suspect, 5)], 32, {}) is None


def test_a_long_queue_hides_no_other_owner_and_no_job_under_way():
    other, begun = pending("b"), claimed(owner="a")
    found = list(shortlist([*(pending("a") for _ in range(1000)), other, begun], 3))
    assert len(found) < 100
    assert found[-2:] == [other, begun]


@pytest.mark.parametrize("seed", range(20))
def test_chunks_lost_and_out_of_order_cover_each_member_once_and_the_summary_comes_last(seed):
    chance, members = random.Random(seed), 20_000 + seed
    job, most = claimed(members=members), 0
    while not job.chunks or job.chunks[-1][1] < members:
        while nodes := open_to(job):
            flight = take_off(job, min(nodes))
            if flight.span[1] == members:
                assert job.flights == [flight]
                assert sum(b - a for a, b in job.chunks) == flight.span[0]
        assert len({each.node for each in job.flights}) == len(job.flights)
        most, flight, fate = (
            max(most, len(job.flights)),
            chance.choice(job.flights),
            chance.random(),
        )
        if fate < 0.05:  # The server restarts.
            job = claimed(job.chunks, members=members)
        elif fate < 0.25:
            job.give_back(flight)
        else:
            land(flight)
    assert most == len(NODES)
    assert job.chunks[0][0] == 0
    assert all(one[1] == other[0] for one, other in itertools.pairwise(job.chunks))
    assert job.fields["members_done"] == members


def test_a_resumed_job_fills_its_gaps_first():
    job = claimed([(300, 400), (0, 100)], members=500)
    spans = []
    while sum(b - a for a, b in job.chunks) < 500:
        land(flight := take_off(job, "a"))
        spans.append(flight.span)
    assert spans == [(100, 300), (400, 500)]


def test_a_short_job_stays_where_its_tensors_or_its_kernel_are_unless_that_node_is_stuck():
    job = claimed(members=600)
    assert open_to(job) == set(NODES)
    assert open_to(job, holders=["b", "gone"]) == {"b"}
    assert open_to(job, holders=["b"], b=[flying(pending(), 60)]) == set(NODES)
    flight = take_off(job, "c")
    assert open_to(job) == set()
    land(flight)
    assert open_to(job, holders=["b"]) == {"c"}


def test_a_job_spreads_only_if_that_repays_the_compiling():
    for compiling, wanted in ((10, set(NODES)), (1000, {"a"})):
        job = claimed()
        flight = take_off(job, "a")
        flight.since = time.monotonic() - compiling
        land(flight)
        assert open_to(job) == wanted


def test_a_slow_first_chunk_lets_others_start_once_the_route_is_known():
    job = claimed()
    flight = take_off(job, "a")
    flight.solving_since = time.monotonic() - 60
    assert open_to(job) == set()
    job.fields["build"] = "build"
    assert open_to(job) == {"b", "c"}


@pytest.mark.parametrize(
    ("kind", "nodes", "threads", "first"),
    [
        ("fit", 3, 1, 80),
        ("fit", 9, 2, 32),
        ("fit", 1, 1, 200),
        ("fit", 3, 8, 200),
        ("", 3, 1, 200),
    ],
)
def test_the_starts_of_a_fit_are_shared_where_one_node_has_too_few_lanes(
    kind, nodes, threads, first
):
    assert claimed(members=200, kind=kind).take_off("a", 0, nodes, threads).span == (0, first)


def test_a_chunk_of_slow_members_still_fills_every_thread():
    job = claimed()
    land(take_off(job, "a"), seconds_each=10)
    assert job.take_off("a", 0, 1, 32).span == (256, 256 + 32 * 16)


def test_a_job_avoids_unlike_nodes_and_those_that_it_failed_on_while_there_are_others():
    job = claimed()
    job.unlike, job.failed_on = {"a"}, {"b"}
    assert open_to(job) == {"c"}
    job.failed_on.add("c")
    assert open_to(job) == {"b", "c"}


def test_progress_adds_up_over_nodes_and_time_does_not():
    job = claimed()
    land(take_off(job, "a"))
    flights = [take_off(job, node) for node in NODES]
    for flight in flights:
        flight.since = time.monotonic() - 1000
        job.advance(flight, "solving", flight.span[0] + 10)
    job.advance(flights[0], "compiling", flights[0].span[0])
    assert (job.fields["members_done"], job.fields["phase"]) == (256 + 20, "solving")
    for flight in flights:
        job.count_seconds()
        land(flight)
    assert job.seconds // 1000 == 1


def test_members_with_many_states_go_a_few_at_a_time():
    job = claimed(states=100_000)
    land(first := take_off(job, "a"), seconds_each=5)
    assert (first.span, take_off(job, "a").span) == ((0, 2), (2, 3))
