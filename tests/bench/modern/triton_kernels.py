# Triton kernels as they are written for Hopper. `python triton_kernels.py NAME` prints one's PTX.
import sys

import triton
import triton.language as tl


@triton.jit
def matmul_tma(a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor_descriptor, k: tl.tensor) -> None:
    row, col = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for step in range(0, k, 64):
        total = tl.dot(a.load([row, step]), b.load([col, step]).T, total)
    c.store([row, col], total.to(tl.float16))


@triton.jit
def attention_causal(q: tl.tensor_descriptor, k: tl.tensor_descriptor, v: tl.tensor_descriptor, out: tl.tensor_descriptor, length: tl.tensor, scale: tl.tensor) -> None:
    first, head = tl.program_id(0) * 64, tl.program_id(1) * length
    span = tl.arange(0, 64)
    queries = q.load([head + first, 0])
    peak = tl.full((64,), float("-inf"), tl.float32)
    weight = tl.zeros((64,), tl.float32)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, first + 64, 64):
        scores = tl.dot(queries, k.load([head + start, 0]).T) * scale
        scores = tl.where(first + span[:, None] >= start + span[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shrink, p = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
        weight = weight * shrink + tl.sum(p, 1)
        total = tl.dot(p.to(tl.float16), v.load([head + start, 0]), total * shrink[:, None])
        peak = new_peak
    out.store([head + first, 0], (total / weight[:, None]).to(tl.float16))


def tile(rows: int, cols: int) -> str:
    return f"tensordesc<fp16[{rows},{cols}]>"


BUILDS = {
    "matmul_tma": (matmul_tma, [tile(128, 64), tile(128, 64), tile(128, 128), "i32"], {"num_warps": 8, "num_stages": 4}),
    "attention_causal": (attention_causal, [tile(64, 64)] * 4 + ["i32", "fp32"], {"num_warps": 4, "num_stages": 3}),
}

if __name__ == "__main__":
    kernel, types, options = BUILDS[sys.argv[1]]
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)))
    compiled = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32), options=options)
    print(f"// dynamic shared bytes: {compiled.metadata.shared}")
    print(compiled.asm["ptx"])
