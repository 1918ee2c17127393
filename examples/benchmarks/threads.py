"""Times a convolution with its kernels on torch's OpenMP threads, and on plain threads."""

from unittest import mock

import torch
from inputs import generate_random_edges, get_mixed_signature
from timing import measure_min_time

import torch_geometric_wpm as wpm

if __name__ == '__main__':
    conv = wpm.nn.ProductGCNConv(64, get_mixed_signature(64))
    x, edge_index = torch.randn(10_000, 64) / 8, generate_random_edges(10_000, 100_000)
    print(f'{torch.get_num_threads()} threads')
    for name, has_openmp in ('OpenMP', True), ('plain', False):
        with mock.patch('torch_geometric_wpm.utils.threads._HAS_OPENMP', has_openmp):
            seconds = measure_min_time(lambda: conv(x, edge_index).sum().backward(), repeats=50)
        print(f'{name:<8}{seconds * 1e3:7.2f} ms')
