"""Each operator's formula as a torch function. The kernels are generated from these."""
