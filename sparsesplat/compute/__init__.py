"""Tools for fast numerical code: SIMD vectors, Numba decorators, a thread pool, and helpers for torch's devices."""
