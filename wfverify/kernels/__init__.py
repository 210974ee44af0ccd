"""Scalar mathematics in plain Python, written once and compiled by both back ends.

A kernel keeps to what Numba and `cupyx.jit` both accept:

- Scalars and arrays, never slices, go in; a scalar or a tuple comes out. No defaults, no keywords.
- A variable keeps the type of its first value. `and` and `or` evaluate both sides on the GPU.
- A bare float literal is float64, so write `real(0.5)` in code that follows the caller's dtype.
- Both operands of an operation on `uint64` are unsigned, or Numba makes the result a float.
- `if CONSTANT:` compiles one branch only. On the GPU, `a if CONSTANT else b` does not compile.
- An argument whose name ends in `key` is only passed on to `philox`, since on a GPU it may be an array.
- An entry point starts with `start, stop` and loops over `range(start + worker(), stop, workers())`.
  It writes only to arrays whose names start with `out`.
"""
