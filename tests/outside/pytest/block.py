"""`check()` in a plain script, which has imported PyTorch before grace_rs."""

import torch

import grace_rs
from test_triton import hand_over

x = torch.randn(128, device="cuda")
y = torch.empty_like(x)
with grace_rs.check():
    hand_over[(1,)](x, y, True)
assert torch.equal(x, y)
with grace_rs.check():
    hand_over[(1,)](x, y, False)
