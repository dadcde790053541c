import os
import time

import numpy as np
import pytest

from noxsift.core.parallel import map_chunks, map_threads, partition_by_cost


@pytest.mark.parametrize("threads", [1, 2, 5, None])
def test_chunks_and_their_order_do_not_depend_on_the_thread_count(threads):
    chunks = map_chunks(lambda chunk: list(range(10))[chunk], 10, threads, size=4)
    assert chunks == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert map_chunks(lambda chunk: chunk, 0, threads) == [slice(0, 0)]


def test_an_exception_cancels_the_pending_items():
    started = []

    def process_item(item):
        started.append(item)
        if item == 0:
            raise KeyError(item)
        time.sleep(0.01)

    with pytest.raises(KeyError):
        map_threads(process_item, range(1000), 2)
    assert len(started) < 1000


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="requires CPU affinity")
def test_pinning_leaves_the_calling_thread_unchanged():
    cores = os.sched_getaffinity(0)
    for worker_cores in map_threads(lambda _: os.sched_getaffinity(0), range(8), 2):
        assert worker_cores < cores or len(cores) == 1
    assert os.sched_getaffinity(0) == cores


def test_cost_ranges_cover_every_item_once():
    costs = np.random.default_rng(0).integers(0, 50, 300)
    ranges = partition_by_cost(costs, 200)
    assert [index for start, stop in ranges for index in range(start, stop)] == list(range(300))
    assert max(costs[start:stop].sum() for start, stop in ranges) < 250
