"""The CUDA backend: Triton kernels, generated from a traced program."""
