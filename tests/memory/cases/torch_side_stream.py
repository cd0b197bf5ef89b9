# racy: race
# backends: cpu
# A side stream is used as PyTorch's manual says, with a Triton kernel between host-run operators.
# The racy form leaves out three waits: before an operator, before a kernel, and before the host.
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def double(source, target, size: tl.constexpr):
    at = tl.arange(0, size)
    tl.store(target + at, 2 * tl.load(source + at))  # B2


racy = "racy" in sys.argv
main, side = torch.cuda.current_stream(), torch.cuda.Stream()
grid = torch.zeros(64, 64, device="cuda")
side.wait_stream(main)
good = True
for _ in range(3):
    # Each stream has its own columns, and each round's pinned memory is the last one's again.
    grid[:, :32] += torch.ones(64, 32).pin_memory().to("cuda", non_blocking=True)
    with torch.cuda.stream(side):
        grid[:, 32:] += 1

x = torch.arange(1024.0, device="cuda")  # A
if not racy:
    side.wait_stream(main)
with torch.cuda.stream(side):
    y = x + 1  # B
    z = torch.empty_like(y)
    double[(1,)](y, z, 1024)
if not racy:
    main.wait_stream(side)
total = z.sum()  # A2
result = torch.empty(1024, pin_memory=True)
result.copy_(x, non_blocking=True)  # A3
if not racy:
    good &= total.item() == 1024 * 1025
good &= result.sum().item() == 512 * 1023  # B3
torch.cuda.synchronize()
good &= bool((grid == 3).all())
print("ok" if good else "wrong")
sys.exit(not good)
