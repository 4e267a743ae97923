"""Migrations, leases and the turns that jobs take."""

import os
import time
from collections import Counter
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from sensemble_app.store import leases, upkeep
from sensemble_app.store.jobs import NewJob
from sensemble_app.store.schema import metadata
from sensemble_app.store.store import Store
from sensemble_app.workers.policy import Pending, next_to_run


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path)
    yield opened
    opened.close()


def add_job(store):
    job = NewJob(b"{}", "fused", "cpu", 10, 8, 80, None, [])
    return store.jobs.add("owner", None, "digest", job, queue=10, storage=10**6)


def test_the_migrations_give_the_schema(store):
    with store.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_the_schema_compiles_for_postgresql():
    dialect = sa.dialects.postgresql.dialect()
    statements = [
        str(sa.schema.CreateTable(t).compile(dialect=dialect)) for t in metadata.sorted_tables
    ]
    assert "serial BIGSERIAL NOT NULL" in "".join(statements)


def test_a_lease_has_one_holder_and_fences_off_the_last(store, monkeypatch):
    first, second = (leases.Leases(store.database, name) for name in ("first", "second"))
    job = add_job(store)
    assert first.claim(job.id)
    assert (second.claimable(), second.claim(job.id)) == ([], None)
    monkeypatch.setattr(leases, "LEASE_SECONDS", -1)
    assert first.renew({}) == {job.id}
    assert second.claim(job.id)
    assert not first.add_chunk(job.id, (0, 5), {"members_done": 5})
    assert not first.succeed(job, (0, 10), {}, [])
    assert not store.jobs.abandon(job, "failed", {}, holder="first")
    assert (first.renew({}), store.jobs.chunks(job.id)) == (set(), [])
    assert second.succeed(job, (0, 10), {}, [])


def test_the_sweep_takes_only_old_files_without_a_record(store):
    job, results = add_job(store), store.files.results
    for name in (job.id, "a" * 32, "b" * 32, "notes"):
        (results / name).mkdir()
        if name != "b" * 32:
            os.utime(results / name, (0, 0))
    upkeep.sweep(store)
    assert {path.name for path in results.iterdir()} == {job.id, "b" * 32, "notes"}


def pending(owner, seconds=0.0, crashes=0):
    fields = {"id": object(), "owner": owner, "engine": "fused", "device": "cpu", "phase": None}
    fields |= {"members_done": 0, "route": None, "build": None}
    row = SimpleNamespace(**fields, run_seconds=seconds, crashes=crashes)
    return Pending(row, chunks=[] if seconds else None)


def turns(jobs, capacity, count):
    """Who gets each chunk, where chunks end in the order that they began."""
    running, served, order = [], {}, []
    for ticket in range(1, count + 1):
        while not (job := next_to_run(jobs, running, capacity, served)):
            running.pop(0).running = None
        job.running, job.ticket, served[job.owner] = (0, 1), ticket, ticket
        job.since = time.monotonic()
        running.append(job)
        order.append(job)
    return order


@pytest.mark.parametrize("capacity", [1, 4])
def test_an_owner_with_many_long_jobs_gets_no_more_than_one_with_one(capacity):
    jobs = [pending("many", 9) for _ in range(20)] + [pending("one", 9)]
    order = turns(jobs, capacity, 80)
    assert Counter(job.owner for job in order) == {"many": 40, "one": 40}
    assert len({job for job in order if job.owner == "many"}) == 4


@pytest.mark.parametrize("capacity", [1, 4])
def test_a_new_job_goes_ahead_of_its_owners_long_ones(capacity):
    jobs = [pending("owner", 9) for _ in range(3)]
    turns(jobs, capacity, 10)
    for job in jobs:
        job.running = None
    new = pending("owner")
    assert new in turns([*jobs, new], capacity, 2)


def test_jobs_that_were_in_a_crash_never_run_together():
    first, second, clear = pending("a", crashes=1), pending("b", crashes=1), pending("c")
    first.running = (0, 1)
    assert next_to_run([first, second, clear], [first], 4, {}) is clear
    assert next_to_run([first, second], [first], 4, {}) is None
