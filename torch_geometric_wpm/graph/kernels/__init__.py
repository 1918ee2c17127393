"""The numba kernels of the graph algorithms. Callers import each module on first use.

numba compiles every `np.empty`, `min` and `max` as a separate function, and a helper once more for
each integer literal that reaches it. To keep the first call fast, callers allocate all buffers,
kernels use conditional expressions, and counters start as `np.int64(0)`. Hot loops cast indices to
unsigned, which removes numba's check for negative indices.
"""

# The number of searches in one bit-parallel BFS: one per bit of a uint64.
BFS_BATCH_SIZE = 64
