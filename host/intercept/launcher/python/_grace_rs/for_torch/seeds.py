"""Draws an operator's random numbers from the state of its CUDA generator.

Seeds, saved states and separate generators work as on a GPU, and the CPU's generator is left as it
was. The numbers are not those that a GPU would draw.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import torch

# The offset of a CUDA generator moves in steps of this.
_STEP = 4
_LOCK = threading.RLock()


def seeded(overload: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which stands for `overload` on the CPU, with its randomness from the card."""
    names = [argument.name for argument in overload._schema.arguments]
    if "generator" in names:
        position = names.index("generator")

        def with_generator(*args: Any, **kwargs: Any) -> Any:
            given = args[position] if position < len(args) else kwargs.get("generator")
            own = torch.Generator().manual_seed(_next_seed(given))
            if position < len(args):
                return function(*args[:position], own, *args[position + 1 :], **kwargs)
            return function(*args, **{**kwargs, "generator": own})

        return with_generator

    def with_default_generator(*args: Any, **kwargs: Any) -> Any:
        with _LOCK:
            state = torch.default_generator.get_state()
            torch.default_generator.manual_seed(_next_seed(None))
            try:
                return function(*args, **kwargs)
            finally:
                torch.default_generator.set_state(state)

    is_random = torch.Tag.nondeterministic_seeded in overload.tags
    return with_default_generator if is_random else function


def _next_seed(generator: Any) -> int:
    """Moves a CUDA generator on, and gives a seed that depends on all of its state."""
    if generator is None:
        generator = torch.cuda.default_generators[0]
    elif generator.device.type != "cuda":
        found = generator.device.type
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{found}'")
    with _LOCK:
        offset = generator.get_offset()
        generator.set_offset(offset + _STEP)
    digest = hashlib.sha256(f"{generator.initial_seed()} {offset}".encode()).digest()
    return int.from_bytes(digest[:8], "little")
