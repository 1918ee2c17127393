"""Times the first call of each feature, in a new process whose kernel caches are empty."""

import argparse
import os
import subprocess
import sys
import tempfile

SETUP = """
import time, torch, torch_geometric_wpm as wpm
data, space = wpm.datasets.ring_of_trees(), 'H4 x S4'
x, edge_index = torch.randn(40, 8), data.edge_index
source, target = edge_index
open('corpus.txt', 'w').write('the cat sat on the mat and the dog sat on the rug\\n' * 300)
start = time.perf_counter()
"""
CALLS = {
    'Curvature': 'wpm.transforms.AddSectionalCurvature()(data)',
    'δ': 'wpm.transforms.AddHyperbolicity()(data)',
    '`ProductGCNConv`': 'wpm.nn.ProductGCNConv(8, space)(x, edge_index).sum().backward()',
    'with attention': 'conv = wpm.nn.ProductGCNConv(8, space, attention=True); '
    'conv(x, edge_index).sum().backward()',
    '`HyperML`': 'model = wpm.nn.HyperML(40, 40, space); model.set_graph(edge_index); '
    'model.loss(source, target).backward()',
    '`ProductRotH`': 'model = wpm.nn.ProductRotH(40, 3, space); model.set_graph(edge_index); '
    'model.loss(source, source % 3, target).backward()',
    '`embed`': 'wpm.embed(data, space, effort=0.05, progress=False)',
    'with `dim`': 'wpm.embed(data, dim=10, effort=0.05, progress=False)',
    '`embed_words`': "wpm.embed_words('corpus.txt', space, progress=False)",
}


def time_first_call(call):
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | dict.fromkeys(['NUMBA_CACHE_DIR', 'WPM_CACHE_DIR'], directory)
        code = f'{SETUP}{call}\nprint(time.perf_counter() - start)'
        command = [sys.executable, '-W', 'ignore', '-c', code]
        return float(subprocess.check_output(command, env=environment, cwd=directory))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('names', nargs='*', default=[''], help='parts of the names of the features')
    args = parser.parse_args()
    for name, call in CALLS.items():
        if any(part in name for part in args.names):
            print(f'| {name} | {time_first_call(call):.1f} s |', flush=True)
