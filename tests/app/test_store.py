"""Migrations, leases and the turns that jobs take."""

import json
import os
import struct
import time
from collections import Counter
from types import SimpleNamespace
from zlib import crc32

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from sensemble_app.faults import Fault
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


def test_a_file_of_format_1_opens_and_a_newer_one_is_refused(store):
    def write(version):
        raw = struct.pack("<4d", 1, 2, 3, 4)
        entry = {"shape": [2, 2], "dtype": "<f8", "order": "F", "offset": 0, "crc32": crc32(raw)}
        index = json.dumps({"arrays": {"tensor": entry}, "facts": {}}).encode()
        trailer = struct.pack("<III", len(index), crc32(index), version) + b"SENSEMBL"
        (store.files.tensors / str(version)).write_bytes(raw + index + trailer)
        return str(version)

    assert store.files.read_tensor(write(1)).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(Fault, match="format 2, from a newer Sensemble"):
        store.files.read_tensor(write(2))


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


def pending(owner, seconds_left=0.0, crashes=0, running_for=None):
    fields = {"id": object(), "owner": owner, "engine": "fused", "device": "cpu", "phase": None}
    fields |= {"members_done": 0, "route": None, "build": None, "run_seconds": 0}
    job = Pending(SimpleNamespace(**fields, crashes=crashes), seconds_left=seconds_left)
    if running_for is not None:
        # In the future for 0, so that no pause of the test makes the chunk overdue.
        job.running, job.since = (0, 1), time.monotonic() - (running_for or -1e6)
    return job


@pytest.mark.parametrize("capacity", [1, 32])
def test_an_owner_with_many_long_jobs_gets_no_more_than_one_with_one(capacity):
    jobs = [pending("many", 99 - n) for n in range(20)] + [pending("one", 9)]
    running, served, order = [], {}, []
    for ticket in range(1, 81):
        while not (job := next_to_run(jobs, running, capacity, served)):
            running.pop(0).running = None
        job.running, job.since, served[job.owner] = (0, 1), float("inf"), ticket
        running.append(job)
        order.append(job)
    assert Counter(order) == {jobs[19]: 40, jobs[20]: 40}


def test_a_short_job_waits_neither_for_long_jobs_nor_for_slow_chunks():
    slow = [pending(owner, running_for=60) for owner in "aaaaabcde"]
    running, short = [*slow, pending("a", 99, running_for=0)], pending("a")
    assert next_to_run([*running, pending("a", 50), short], running, 32, {}) is short
    assert next_to_run([pending("a", 50), short], [], 1, {}) is short


def test_one_owner_cannot_fill_the_worker():
    running, other = [pending("a", running_for=60) for _ in range(8)], pending("b")
    assert next_to_run([pending("a"), other], running, 32, {}) is other


def test_a_job_that_was_in_two_crashes_runs_alone():
    suspect, fresh, busy = pending("a", crashes=2), pending("b"), pending("c", running_for=0)
    assert next_to_run([fresh, suspect, busy], [busy], 32, {}) is None
    assert next_to_run([fresh, suspect], [], 32, {}) is suspect
    assert next_to_run([fresh], [pending("a", crashes=2, running_for=5)], 32, {}) is None
