"""Times the gate against dense_diff_pool, and measures what it adds to a training step.

python examples/benchmarks/gate.py [--max-edges 1000000] [--seconds 2]

The two sides of each row alternate, and each reports its median CPU time, so use one thread.
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F
from inputs import generate_random_edges, get_mixed_signature
from torch_geometric.nn import global_mean_pool
from torch_peers import DenseGate

from torch_geometric_wpm.nn import DiffPoolGate, ProductGCN

# Name, nodes, directed edges, graphs, features, width and layers.
STEPS = [
    ('32 molecules', 800, 1_728, 32, 64, 64, 2),
    ('128 molecules', 3_200, 6_912, 128, 64, 64, 2),
    ('32 graphs of PROTEINS', 1_248, 4_672, 32, 3, 64, 3),
    ('128 graphs of PROTEINS', 4_992, 18_688, 128, 3, 64, 3),
    ('Cora', 2_708, 10_556, 1, 1_433, 16, 2),
    ('100,000 edges', 10_000, 100_000, 1, 64, 64, 2),
    ('1,000,000 edges', 75_000, 1_000_000, 1, 64, 64, 2),
]


def measure_interleaved(functions, seconds):
    """The median CPU time of each function, in ms."""
    times = [[] for _ in functions]
    for function in functions:
        function()
    while not times[0] or sum(map(sum, times)) < seconds:
        for function, samples in zip(functions, times, strict=True):
            start = time.process_time()
            function()
            samples.append(time.process_time() - start)
    return [1e3 * statistics.median(samples) for samples in times]


def create_gate_step(gate, *inputs):
    def run_step():
        gate.zero_grad()
        weight, *losses = gate(*inputs)
        sum(losses, weight.square().sum()).backward()

    return run_step


def create_model_step(weighting, cached, x, edge_index, batch, graph_count, width, layer_count):
    """Returns a function that trains for one period of the gate, and the steps of that period."""
    signature = get_mixed_signature(width)
    model = ProductGCN(
        x.size(1), signature, layer_count, 7, 0.5, weighting=weighting, cached=cached
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    y = torch.randint(7, (len(x) if batch is None else graph_count,))
    step_count = model.gate.refresh_every if cached else 1

    def run_steps():
        for _ in range(step_count):
            optimizer.zero_grad()
            weight, gate_loss = None, None
            if weighting == 'gate':
                weight, gate_loss = model.gate(x, edge_index, batch, graph_count)
            out = model(x, edge_index, batch=batch, factor_weight=weight)
            out = out if batch is None else global_mean_pool(out, batch, graph_count)
            loss = F.cross_entropy(out, y)
            (loss if gate_loss is None else loss + gate_loss).backward()
            optimizer.step()

    return run_steps, step_count


def benchmark_gate(max_edges, seconds):
    print('| Graphs of 40 nodes | `dense_diff_pool` in ms | `DiffPoolGate` in ms | Ratio |')
    print('|---:|---:|---:|---:|')
    for graph_count in 8, 32, 256, 2_560:
        node_count = 40 * graph_count
        if 4 * node_count <= max_edges:
            edge_index = generate_random_edges(node_count, 4 * node_count, graph_count)
            inputs = torch.randn(node_count, 64), edge_index, torch.arange(node_count) // 40
            steps = [create_gate_step(gate(64, 3), *inputs) for gate in (DenseGate, DiffPoolGate)]
            peer, ours = measure_interleaved(steps, seconds)
            print(f'| {graph_count:,} | {peer:.1f} | {ours:.1f} | {peer / ours:.1f} |', flush=True)


def benchmark_steps(max_edges, seconds):
    print('| Input | Features, width, layers | `cached` | Uniform step in ms | The gate adds |')
    print('|---|---|---|---:|---:|')
    for name, node_count, edge_count, graph_count, feature_count, *sizes in STEPS:
        if edge_count > max_edges:
            continue
        x = torch.randn(node_count, feature_count)
        edge_index = generate_random_edges(node_count, edge_count, graph_count)
        batch = torch.arange(node_count) * graph_count // node_count if graph_count > 1 else None
        for cached in (True, False) if batch is None else (False,):
            (uniform, step_count), (gated, _) = (
                create_model_step(weighting, cached, x, edge_index, batch, graph_count, *sizes)
                for weighting in ('uniform', 'gate')
            )
            base, total = measure_interleaved([uniform, gated], seconds)
            print(
                f'| {name} | {feature_count:,}, {sizes[0]}, {sizes[1]} | {cached} | '
                f'{base / step_count:.1f} | {total / base - 1:.0%} |',
                flush=True,
            )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--max-edges', type=int, default=1_000_000)
    parser.add_argument('--seconds', type=float, default=2, help='the CPU time of each row')
    args = parser.parse_args()
    torch.manual_seed(0)
    print(f'{torch.get_num_threads()} threads')
    benchmark_gate(args.max_edges, args.seconds)
    print()
    benchmark_steps(args.max_edges, args.seconds)
