"""Run the kernels over arrays, on the CPU (Numba) or a GPU (CuPy)."""
