# fixed: clean|benign
# PyTorch's own operators on the emulated card, each held against the CPU, and one kernel of the user's.
import copy
import threading

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@triton.jit
def row_sums(x, y, N: tl.constexpr):
    row = tl.program_id(0)
    tl.store(y + row, tl.sum(tl.load(x + row * N + tl.arange(0, N))))


class RowSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.new_empty(len(x))
        row_sums[(len(x),)](x.contiguous(), y, x.shape[1])
        ctx.width = x.shape[1]
        return y

    @staticmethod
    def backward(ctx, grad):
        # The kernel again, on autograd's thread: each gradient is the sum of its two halves.
        halves, whole = (grad / 2)[:, None].repeat(1, 2), torch.empty_like(grad)
        row_sums[(len(grad),)](halves, whole, 2)
        return whole[:, None].expand(-1, ctx.width)


def same(function, *inputs, **tolerance):
    """`function` gives on the card what it gives on the CPU, and leaves its arguments the same."""
    on_card = [x.cuda() for x in inputs]
    on_cpu = [x.clone() for x in inputs]
    got, wanted = function(*on_card), function(*on_cpu)
    assert all(x.is_cuda for x in (got if isinstance(got, (tuple, list)) else [got]))
    assert_close((got, on_card), (wanted, on_cpu), check_device=False, **tolerance)


def raises(text, function):
    try:
        function()
    except RuntimeError as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error about {text}")


def operators():
    x, y = torch.randn(6, 8), torch.randn(6, 8)
    same(lambda a, b: (a * 2 + b).relu().t() @ b, x, y)
    same(lambda a, b: a[1:5:2, ::3].add_(b[:2, :3]), x, y)
    same(lambda a, b: torch.mul(a, b, out=a.new_empty(0)), x, y)
    same(lambda a, b: torch.add(a, 1, out=b.t().t()), x, y)
    same(lambda a: tuple(a.sort(1)) + tuple(a.topk(3)) + tuple(a.max(0)), x)
    same(lambda a: (a[a > 0], a.nonzero(), a.round().unique(), a.cumsum(1), a[:0].sum(0)), x)
    same(lambda a: a.index_put_((torch.tensor([0, 0]),), a.new_ones(8), accumulate=True), x)
    same(lambda a, b: (torch.cat([a, b]), torch.stack([a, b]), torch.where(a > b, a, 0.0)), x, y)
    same(lambda a: torch.arange(5, device=a.device) + torch.eye(5, device=a.device), x)
    same(lambda a: (torch.tril_indices(3, 3, device=a.device), a.tril(), a.roll(1), a.flip(0)), x)
    same(lambda a: torch.linalg.solve(a[:, :6], a[:, 6:]), x, atol=1e-3, rtol=1e-3)
    same(lambda a: torch.fft.rfft(a).conj() @ torch.fft.rfft(a).mH, x)
    same(lambda a: (a.to(torch.float8_e4m3fn).float(), a.int() // 2, a.bool().any()), x)
    same(lambda a, b: torch._foreach_add([a, b], [b, a]), x, y)
    for narrow in (torch.float16, torch.bfloat16):
        a, b = x.to(narrow), y.to(narrow)
        same(lambda a, b: (a @ b.t(), F.layer_norm(a, [8]), a.softmax(1, torch.float32)), a, b)
        assert_close(torch.mm(a.cuda(), b.cuda().t(), torch.float32).cpu(), a.float() @ b.float().t())
    assert x.cuda()[0, 0].item() == x[0, 0].item() and "cuda:0" in repr(x.cuda())
    raises("same device", lambda: x.cuda() + y)
    raises("same dtype", lambda: x.cuda().half() @ y.cuda().t())
    raises("single memory location", lambda: x.cuda()[0].expand(6, 8).add_(y.cuda()))
    with torch.device("cuda"):
        assert (torch.ones(3) * torch.tensor([1, 2, 3])).tolist() == [1, 2, 3]


def random_numbers():
    torch.manual_seed(1)
    on_cpu = torch.get_rng_state()
    first, second = torch.randn(1000, device="cuda"), torch.randn(1000, device="cuda")
    assert not torch.equal(first, second) and abs(first.mean()) < 0.2 and abs(first.std() - 1) < 0.2
    state, dropped = torch.cuda.get_rng_state(), F.dropout(first)
    assert torch.equal(on_cpu, torch.get_rng_state())
    torch.cuda.set_rng_state(state)
    assert torch.equal(dropped, F.dropout(first))
    own = torch.Generator("cuda").manual_seed(1)
    assert torch.equal(first, torch.randn(1000, device="cuda", generator=own))
    assert torch.randperm(9, device="cuda").sort().values.tolist() == list(range(9))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2))
        self.words, self.norm = nn.Embedding(5, 4), nn.RMSNorm(4)
        self.lstm, self.gru = nn.LSTM(4, 4), nn.GRU(4, 4)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0)

    def forward(self, image, words):
        x = self.image(image).flatten(2) + self.words(words)
        x = checkpoint(self.attention, self.gru(self.lstm(x)[0])[0], use_reentrant=False)
        return self.norm(x).mean(1)


def training():
    net, image, words = Net(), torch.randn(3, 2, 6, 6), torch.randint(5, (3, 4))
    states = []
    for device in ("cpu", "cuda"):
        own = copy.deepcopy(net).to(device)
        optimiser = torch.optim.AdamW(own.parameters(), eps=1e-3)
        for _ in range(2):
            optimiser.zero_grad()
            F.cross_entropy(own(image.to(device), words.to(device)), words[:, 0].to(device) % 4).backward()
            nn.utils.clip_grad_norm_(own.parameters(), 1.0)
            optimiser.step()
        states.append(own.state_dict())
    assert_close(*states, check_device=False, atol=1e-4, rtol=1e-4)
    optimiser, scaler = torch.optim.Adam(own.parameters(), fused=True), torch.amp.GradScaler()
    with torch.autocast("cuda"):
        assert own.image(image.cuda()).dtype == torch.float16
        loss = own(image.cuda(), words.cuda()).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    scaler.update()
    assert all(parameter.isfinite().all() for parameter in own.parameters())


def own_kernel():
    x = torch.randn(4, 256, device="cuda", requires_grad=True)
    RowSums.apply(x.sin()).square().sum().backward()
    assert_close(x.grad, 2 * x.sin().sum(1, keepdim=True) * x.cos(), atol=1e-3, rtol=1e-3)
    results = []
    thread = threading.Thread(target=lambda: results.append(RowSums.apply(x + 1)))
    thread.start()
    thread.join()
    assert_close(results[0], x.sum(1) + 256)


def streams_and_graphs():
    x, side = torch.ones(4, 256).pin_memory().cuda(non_blocking=True), torch.cuda.Stream()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = RowSums.apply(x * 2)
        x.record_stream(side)
    torch.cuda.current_stream().wait_stream(side)
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0 and y.tolist() == [512] * 4
    graph, replays = torch.cuda.CUDAGraph(), torch.zeros((), device="cuda")
    with torch.cuda.graph(graph):
        y, noise = RowSums.apply(x * 2) + 1, torch.rand(8, device="cuda")
        replays += 1
    seen = []
    for value in (3, 5):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == [512 * value + 1] * 4
        seen.append(noise.tolist())
    assert replays.item() == 2 and seen[0] != seen[1]


torch.manual_seed(0)
for part in (operators, random_numbers, training, own_kernel, streams_and_graphs):
    part()
print("ok")
