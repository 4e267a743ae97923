"""Readers who stall, and cancels in mid-write."""

import contextlib
import socket

import httpx
import psutil
import pytest

from tests.jobs import decay
from tests.servers import until

pytestmark = pytest.mark.slow


def wide(members):
    grid = {"grid": {"k": {"linspace": [0.1, 1, members]}}}
    return decay(ensemble=grid, time={"end": 1, "save": {"count": 100}}, solver={})


def test_stalled_downloads_hold_little_and_are_counted(start_server):
    server = start_server(max_downloads=45)
    job, url = server.client.submit(wide(60_000)).wait(), httpx.URL(server.url)
    path, process = f"/v1/jobs/{job.id}/result", psutil.Process(server.process.pid)
    server.http.get(f"{path}?format=csv&stop=1000")
    before = process.memory_info().rss
    with contextlib.ExitStack() as stack:
        for kind in ("json", "csv", *["npz"] * 3) * 9:
            reader = stack.enter_context(socket.create_connection((url.host, url.port)))
            reader.sendall(f"GET {path}?format={kind} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert reader.recv(12) == b"HTTP/1.1 200"
        until(lambda: process.cpu_percent(0.3) < 20)
        assert process.memory_info().rss - before < 45 * 6e6
        assert server.http.get(f"{path}?format=npz").json()["code"] == "rate_limit"
    assert job.result()["y"].shape == (60_000, 100, 1)


def test_cancels_log_no_errors(start_server):
    server = start_server()
    for _ in range(12):
        job = server.client.submit(wide(3_000_000))
        folder = server.data_dir / "results" / job.id
        until(lambda folder=folder: any(folder.glob(".*")))
        job.cancel()
        until(lambda folder=folder: not folder.exists())
    assert not server.events("chunk failed")
