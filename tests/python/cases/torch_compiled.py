# fixed: clean|benign
# torch.compile, forwards and backwards, around a custom operator with a Triton kernel, and with CUDA graphs.
import torch
import triton
import triton.language as tl


@triton.jit
def row_max(x, y, N: tl.constexpr):
    row = tl.program_id(0)
    tl.store(y + row, tl.max(tl.load(x + row * N + tl.arange(0, N))))


@torch.library.custom_op("case::largest", mutates_args=())
def largest(x: torch.Tensor) -> torch.Tensor:
    y = x.new_empty(len(x))
    row_max[(len(x),)](x, y, x.shape[1])
    return y


largest.register_fake(lambda x: x.new_empty(len(x)))


def loss(x, w):
    y = x @ w
    return (y - largest(y.detach())[:, None]).exp().sum(1).log().sum()


torch.manual_seed(0)
x = torch.randn(4, 16, device="cuda")
w = torch.randn(16, 256, device="cuda", requires_grad=True)
got, wanted = torch.compile(loss, fullgraph=True)(x, w), loss(x, w)
torch.testing.assert_close((got, torch.autograd.grad(got, w)), (wanted, torch.autograd.grad(wanted, w)))

replayed = torch.compile(lambda x, w: (x @ w).softmax(1), mode="reduce-overhead")
for _ in range(3):
    x = torch.randn(4, 16, device="cuda")
    torch.testing.assert_close(replayed(x, w.detach()), (x @ w).softmax(1))
print("ok")
