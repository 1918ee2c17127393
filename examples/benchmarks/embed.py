"""Times `embed` from end to end, with its peak memory."""

import argparse
import time

from inputs import generate_small_world
from timing import get_peak_gigabytes, run_in_subprocess

import torch_geometric_wpm as wpm

SPACES = {'tree': 'H2 x S1', 'csphd': '(H2)^5', 'cities': 'H5 x S5', 'power': 'H5 x S5'}


def load_graph(graph, root):
    if graph == 'tree':
        return wpm.datasets.tree_graph()
    if graph.isdigit():
        return generate_small_world(int(graph))
    return wpm.datasets.ReconstructionDataset(root, graph)[0]


def measure_embed(graph, root, device):
    data, signature = load_graph(graph, root), SPACES.get(graph, '(H2)^5')
    wpm.embed(wpm.datasets.cycle_graph(), signature, effort=0.01, device=device)  # Loads kernels.
    start, cpu_start = time.perf_counter(), time.process_time()
    emb = wpm.embed(data, signature, device=device, progress=False)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return (
        f'| {graph} | {data.num_nodes:,} | {signature} | {emb.distortion:.4f} | {seconds:.1f} s | '
        f'{cpu_seconds:.1f} s | {get_peak_gigabytes():.2f} GB |'
    )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'graphs',
        nargs='*',
        default=[*SPACES, 'wordnet', '10000', '100000', '1000000'],
        help='data sets, or the node counts of generated small-world graphs',
    )
    parser.add_argument('--root', default='data', help='the directory of the data sets')
    parser.add_argument('--device', default='cpu')
    args = parser.parse_args()
    print('| graph | nodes | space | D_avg | time | CPU time | peak memory |')
    print('|---|---|---|---|---|---|---|')
    for graph in args.graphs:
        print(run_in_subprocess(measure_embed, graph, args.root, args.device), flush=True)
