# fixed: clean|benign
# CuPy's own operations, each held against NumPy: those that it compiles, and those that it has as machine code.
import cupy as cp
import numpy as np

x = np.random.default_rng(0).standard_normal((8, 64), np.float32)
for operation in [
    lambda xp, a: a.sum(),
    lambda xp, a: a.argmax(axis=1),
    lambda xp, a: xp.cumsum(a),
    lambda xp, a: a[a > 0],
    lambda xp, a: xp.sort(a, axis=1),
    lambda xp, a: xp.argsort(a[0]),
    lambda xp, a: xp.lexsort(a[:2]),
    lambda xp, a: a @ a.T,
    lambda xp, a: xp.linalg.inv(a[:, :8]),
    lambda xp, a: xp.fft.rfft(a),
]:
    got = operation(cp, cp.asarray(x))
    assert isinstance(got, cp.ndarray)
    np.testing.assert_allclose(got.get(), operation(np, x), rtol=1e-3, atol=1e-3)

first, again = (cp.random.default_rng(1).standard_normal(1000, dtype=cp.float32).get() for _ in range(2))
assert (first == again).all() and first.dtype == np.float32 and abs(first.std() - 1) < 0.2

try:
    cp.cuda.cub.device_reduce(cp.asarray(x), cp.cuda.cub.CUPY_CUB_SUM, ())
except RuntimeError as error:
    print("ok" if "no PTX" in str(error) else error)
