"""A Dask cluster of two worker processes, on this machine's loopback interface."""

import socket
import time

import psutil
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.analyses.cocktails.execution import dask_executor, permutations
from noxsift.analyses.cocktails.execution.checkpoint import ScanCheckpoint
from tests.analyses.cocktails.helpers import (
    MIXED_CAUSES,
    assert_raises_code,
    assert_scans_equal,
    simulate_events,
)

SCAN = {"all_events": True, "max_size": 2, "permutations": 99}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def get_index_ids(client):
    """Return, for each worker, the identity of the index of each job that it holds."""

    def get_worker_index_ids(dask_worker):
        plugins = dask_worker.plugins
        return [id(plugins[name].job.exposure.index) for name in plugins if "noxsift" in name]

    return client.run(get_worker_index_ids, on_error="ignore")


def test_a_scan_is_unchanged_on_a_cluster_that_loses_a_worker(client, monkeypatch, tmp_path):
    reports = nx.read(simulate_events(MIXED_CAUSES * 4))
    expected = nx.cocktails(reports, threads=1, **SCAN)
    killed_worker, other_worker = client.cluster.workers.values()
    killed_pid, saved_events, index_ids = killed_worker.pid, [], []
    save_event = ScanCheckpoint.save_event

    def save_event_and_kill_worker(checkpoint, event_index, findings):
        save_event(checkpoint, event_index, findings)
        saved_events.append(event_index)
        if len(saved_events) in (2, 48):
            index_ids.append(get_index_ids(client)[other_worker.worker_address])
        if len(saved_events) == 2:
            assert client.processing()[killed_worker.worker_address]
            psutil.Process(killed_pid).kill()

    monkeypatch.setattr(ScanCheckpoint, "save_event", save_event_and_kill_worker)
    actual = nx.cocktails(reports, scheduler=client.scheduler.address, checkpoint=tmp_path, **SCAN)
    assert_scans_equal(actual, expected)
    assert sorted(saved_events) == list(range(48))
    assert index_ids[0] == index_ids[1] != []
    assert "127.0.0.1" not in actual.write(tmp_path / "scan.json").read_text("utf-8")
    client.wait_for_workers(2)
    assert killed_worker.pid != killed_pid
    deadline = time.monotonic() + 30
    while any(get_index_ids(client).values()):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_permutations_of_one_event_are_unchanged_on_a_cluster(client, monkeypatch):
    reports = nx.read(simulate_events(MIXED_CAUSES))
    options = {"event": "e003", "permutations": 199, "with_": "X05"}
    monkeypatch.setattr(permutations, "_WORK_PER_CHUNK", 10**6)
    expected = nx.cocktails(reports, **options)
    actual = nx.cocktails(reports, scheduler=client.scheduler.address, **options)
    assert_frame_equal(actual.table, expected.table, check_exact=True)
    assert actual.diagnostics == expected.diagnostics
    assert sum(expected.diagnostics["permutations"]) > 0


def test_workers_with_another_version_are_rejected(client, monkeypatch):
    monkeypatch.setattr(dask_executor, "__version__", "0.0.0")
    with assert_raises_code("worker_version_mismatch"):
        nx.cocktails(simulate_events(MIXED_CAUSES), scheduler=client.scheduler.address, **SCAN)


def test_an_address_without_a_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(dask_executor, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with assert_raises_code("scheduler_unreachable") as raised:
            nx.cocktails(simulate_events(MIXED_CAUSES), scheduler=address, **SCAN)
    assert raised.value.message.values["address"] == address
