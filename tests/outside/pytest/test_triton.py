"""Triton and Gluon on PyTorch's tensors. A test with `races` in its name does."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier


@triton.jit
def softmax(x, y, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + at)
    powers = tl.exp(row - tl.max(row))
    tl.store(y + at, powers / tl.sum(powers))


def test_softmax():
    x = torch.randn(4, 256, device="cuda")
    y = torch.empty_like(x)
    softmax[(4,)](x, y, 256)
    torch.testing.assert_close(y, torch.softmax(x, dim=1))


ROWS = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))


@gluon.jit
def produce(x, row, ready):
    row.store(gl.load(x + gl.arange(0, 128, ROWS)))
    gl.thread_barrier()
    mbarrier.arrive(ready, count=1)


@gluon.jit
def consume(y, row, ready, WAITS: gl.constexpr):
    if WAITS:
        mbarrier.wait(ready, 0)
    gl.store(y + gl.arange(0, 128, ROWS), row.load(ROWS))


@gluon.jit
def hand_over(x, y, WAITS: gl.constexpr):
    row = gl.allocate_shared_memory(gl.float32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    ready = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(ready, count=1)
    gl.warp_specialize([(produce, (x, row, ready)), (consume, (y, row, ready, WAITS))], [4], [32])


def test_gluon_races():
    x = torch.randn(128, device="cuda")
    hand_over[(1,)](x, torch.empty_like(x), False)


def test_gluon_waits():
    x = torch.randn(128, device="cuda")
    y = torch.empty_like(x)
    hand_over[(1,)](x, y, True)
    assert torch.equal(x, y)
