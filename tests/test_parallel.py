"""Multithreading. The rest of the suite runs on one thread."""

import threading

import numpy as np
import pandas as pd
import pytest

import tj_skeleton
from tj_skeleton.inference.model import load_model
from tj_skeleton.inference.tiling import run_tiled
from tj_skeleton.parallel import get_thread_count, map_in_threads


@pytest.fixture
def set_thread_count(monkeypatch):
    return lambda count: monkeypatch.setenv("OMP_NUM_THREADS", str(count))


def test_map_in_threads_keeps_order_and_does_not_nest(set_thread_count):
    set_thread_count(3)
    barrier = threading.Barrier(3, timeout=30)

    def run_task(number):
        barrier.wait()
        return number, get_thread_count()

    assert list(map_in_threads(run_task, range(6))) == [(number, 1) for number in range(6)]


def test_map_in_threads_propagates_exception(set_thread_count):
    set_thread_count(2)
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda number: 1 / number, [2, 1, 0, 3]))


def test_result_is_independent_of_thread_count(set_thread_count, field, stack):
    for image in (np.pad(np.tile(field.image + 20, (3, 3)), ((0, 300), (200, 0))), stack.image):
        results = []
        for count in (1, 4):
            set_thread_count(count)
            results.append(tj_skeleton.analyze(image))
        serial, parallel = results
        assert np.array_equal(serial.skeleton, parallel.skeleton)
        assert pd.Series(serial.summary).equals(pd.Series(parallel.summary))
        for name, table in serial.tables.items():
            pd.testing.assert_frame_equal(table, parallel.tables[name], check_exact=True)


def test_run_tiled_skips_padding_beyond_margin(field):
    image = np.pad(field.image, ((0, 0), (0, 256)), constant_values=30).astype(np.float32)
    padding_mask = np.arange(704) * np.ones((352, 1)) >= 448
    full, trimmed = (
        run_tiled(load_model(), image, 32, missing_mask=m)[0] for m in (None, padding_mask)
    )
    assert not trimmed[:, 512:].any()
    assert np.abs(full[:, :448] - trimmed[:, :448].astype(int)).mean() < 0.5
