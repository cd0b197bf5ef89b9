"""Numba. A test with `races` in its name does, and one with `faults` leaves its bounds."""

import numpy as np
import pytest
from numba import cuda, int32


@cuda.jit
def reverse(data, waits):
    tile = cuda.shared.array(64, int32)
    t = cuda.threadIdx.x
    tile[t] = data[t]
    if waits:
        cuda.syncthreads()
    data[t] = tile[63 - t]


@cuda.jit
def poke(data, index):
    data[index] = 1


@pytest.fixture
def data():
    return cuda.to_device(np.arange(64, dtype=np.int32))


def test_numba_races(data):
    reverse[1, 64](data, False)


def test_numba_faults(data):
    poke[1, 1](data, 1 << 28)
    cuda.synchronize()


def test_numba_waits(data):
    reverse[1, 64](data, True)
    assert data.copy_to_host().tolist() == list(range(63, -1, -1))
