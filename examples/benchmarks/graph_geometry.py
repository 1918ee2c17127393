"""The speed of sectional curvature and δ-hyperbolicity, compared with SageMath and scipy.

Our times start from `edge_index`, with compiled kernels; the peers' from their own structures.
"""

import argparse
import json
import math
import subprocess
import time
from functools import partial
from pathlib import Path

import torch
from inputs import generate_road_graph, generate_small_world, generate_with_lengths
from scipy.sparse.csgraph import shortest_path
from timing import get_peak_gigabytes, measure_min_time, run_in_subprocess
from torch_geometric.datasets import Planetoid, TUDataset
from torch_geometric.utils import to_scipy_sparse_matrix

from torch_geometric_wpm.datasets import HGCNDataset, ReconstructionDataset, load_ogb
from torch_geometric_wpm.graph import hyperbolicity
from torch_geometric_wpm.transforms import AddHyperbolicity, AddSectionalCurvature


def load_graph(root, name):
    if name == 'cora':
        return Planetoid(root, 'Cora')[0]
    return (HGCNDataset if name == 'airport' else ReconstructionDataset)(root, name)[0]


def measure_transform(create_graph, transform):
    for warm_up in [generate_small_world(400), generate_with_lengths(generate_small_world, 400)]:
        AddSectionalCurvature(max_exact_nodes=0)(AddHyperbolicity(max_work=0)(warm_up))
    data = create_graph()
    start, cpu_start = time.perf_counter(), time.process_time()
    data = transform(data)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    gigabytes = get_peak_gigabytes()
    if 'hyperbolicity' in data:
        value = f'δ in [{float(data.hyperbolicity):g}, {float(data.hyperbolicity_upper):g}]'
    else:
        value = f'mean curvature {data.sectional_curvature.mean():.4f}'
    return f'{seconds:.2f} s ({cpu_seconds:.1f} s of CPU), process peak {gigabytes:.2f} GB, {value}'


def compare_with_sage(args, edge_index, delta, ours):
    if args.sage_python is None:
        return 'no --sage-python given'
    try:
        output = subprocess.check_output(
            [args.sage_python, Path(__file__).with_name('graph_geometry_sage.py')],
            input=json.dumps(edge_index.T.tolist()).encode(),
            timeout=args.peer_timeout,
        )
    except subprocess.TimeoutExpired:
        return f'SageMath timed out after {args.peer_timeout:g} s'
    peer_delta, seconds = json.loads(output)
    comparison = 'the same δ' if peer_delta == delta else f'but a different δ = {peer_delta}'
    return f'SageMath {seconds:.2f} s ({seconds / ours:.1f}x), {comparison}'


def benchmark_exact_delta(args):
    for name in ['power', 'airport', 'cora', 'wordnet', 'facebook']:
        edge_index = load_graph(args.root, name).edge_index
        result = hyperbolicity(edge_index)
        ours = measure_min_time(partial(hyperbolicity, edge_index), repeats=2, warm_up=False)
        peer = compare_with_sage(args, edge_index, result.delta, ours)
        print(f'{name}: δ = {result.delta}, exact = {result.exact}, {ours:.3f} s; {peer}')


def benchmark_exact_curvature(args):
    power, transform = load_graph(args.root, 'power'), AddSectionalCurvature()
    matrix = to_scipy_sparse_matrix(power.edge_index).tocsr()
    ours = measure_min_time(lambda: transform(power))
    peer = measure_min_time(
        lambda: shortest_path(matrix, unweighted=True), repeats=2, warm_up=False
    )
    print(f"power: {ours:.3f} s; scipy's shortest paths alone {peer:.2f} s ({peer / ours:.0f}x)")
    exact = transform(power).sectional_curvature
    error = AddSectionalCurvature(max_exact_nodes=0)(power).sectional_curvature - exact
    print(f'power, sampled: RMS error {error.square().mean().sqrt():.4f}, std {exact.std():.2f}')
    print(
        'wordnet:',
        run_in_subprocess(measure_transform, partial(load_graph, args.root, 'wordnet'), transform),
    )


def benchmark_curvature_with_lengths(args):
    """The CPU time at several sizes, and the error at the size where the exact value is slow."""
    transform, exact_transform = (
        AddSectionalCurvature(),
        AddSectionalCurvature(max_exact_nodes=math.inf),
    )

    def run_transform(transform, data):
        start = time.process_time()
        return transform(data).sectional_curvature, time.process_time() - start

    graphs = {
        'small world': generate_small_world,
        'grid with gaps': lambda size: generate_road_graph(math.isqrt(size)),
    }
    for name, create_graph in graphs.items():
        for limit in 0, math.inf:
            AddSectionalCurvature(max_exact_nodes=limit)(generate_with_lengths(create_graph, 400))
        for size in 4_000, 16_000, 64_000:
            data = generate_with_lengths(create_graph, size)
            estimate, seconds = run_transform(transform, data)
            print(f'{name}, {data.num_nodes:,} nodes: {seconds:.1f} s')
            if size == 16_000:
                exact, seconds = run_transform(exact_transform, data)
                error = (estimate - exact).square().mean().sqrt()
                print(f'  exact: {seconds:.1f} s, std {exact.std():.3f}, RMS error {error:.4f}')


def benchmark_million_nodes(args):
    for create_graph in [generate_small_world, generate_road_graph]:
        for transform in [AddSectionalCurvature(), AddHyperbolicity()]:
            graph_factory = (
                partial(generate_with_lengths, create_graph) if args.lengths else create_graph
            )
            print(
                f'{create_graph.__name__.removeprefix("generate_")}:',
                run_in_subprocess(measure_transform, graph_factory, transform),
            )


def benchmark_small_graphs(args):
    for dataset in [TUDataset(args.root, 'PROTEINS'), load_ogb(args.root, 'ogbg-molbbbp')]:
        graphs = list(dataset)
        for transform in [AddSectionalCurvature(), AddHyperbolicity()]:
            seconds = measure_min_time(lambda t=transform, g=graphs: list(map(t, g)), repeats=3)
            milliseconds = 1e3 * seconds / len(graphs)
            print(f'{dataset.name}: {type(transform).__name__} {milliseconds:.3f} ms per graph')


if __name__ == '__main__':
    parts = {
        'exact_delta': benchmark_exact_delta,
        'exact_curvature': benchmark_exact_curvature,
        'curvature_with_lengths': benchmark_curvature_with_lengths,
        'million_nodes': benchmark_million_nodes,
        'small_graphs': benchmark_small_graphs,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--parts', nargs='+', choices=parts, default=list(parts))
    parser.add_argument('--root', default='data', help='the directory of the data sets')
    parser.add_argument('--sage-python', help='a Python that has passagemath-graphs')
    parser.add_argument(
        '--peer-timeout', type=float, default=60, help='seconds per graph for SageMath'
    )
    parser.add_argument('--lengths', action='store_true', help='give million_nodes edge lengths')
    args = parser.parse_args()
    print(f'{torch.get_num_threads()} threads')
    for name in args.parts:
        print(f'\n{name}')
        parts[name](args)
