"""Runs PyTorch's own operators on the CPU, since their kernels have no PTX.

Each operator's CUDA kernel is replaced in PyTorch's dispatcher. That is below autograd, autocast
and `torch.compile`, and holds for every thread and for calls from C++ extensions. Tensors stay on
the emulated card, so the user's kernels run on them and are checked.
"""

from __future__ import annotations

import warnings
from typing import Any

import torch

from . import capture, cuda_only
from .operator import Operator

# These launch nothing, or only what another operator does.
_LEFT_ALONE = {
    "_efficientzerotensor",
    "_nested_view_from_buffer",
    "_reshape_alias",
    "as_strided",
    "empty",
    "empty_strided",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
    "unfold",
    "view",
    "view_as_complex",
    "view_as_real",
}
# These have one kernel for all devices, which launches CUDA's without asking the dispatcher again.
_SHARED_KERNELS = ["copy_", "convolution", "_convolution", "convolution_backward"]

# The replacements last as long as this does.
_library: Any = None


def run_operators_on_host(_torch: object) -> None:
    """Replaces the kernels, if this build of PyTorch has CUDA."""
    global _library
    if torch.version.cuda is None:
        return
    _library = torch.library.Library("aten", "IMPL")
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    names = [name[len("aten::") :] for name in registered if name.startswith("aten::")]
    names = [name for name in names if name.partition(".")[0] not in _LEFT_ALONE]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that a kernel is replaced.
        for name in set(names + _SHARED_KERNELS) - set(cuda_only.COMPOSITES):
            _library.m.impl(name, "CUDA", Operator(name), False)
        for name, function in cuda_only.COMPOSITES.items():
            for key in ("CUDA", "AutogradCUDA"):
                _library.m.impl(name, key, function, False)
    torch._C._set_cudnn_enabled(False)
    capture.wait_after_replays()
