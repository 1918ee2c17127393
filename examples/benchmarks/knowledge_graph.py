"""Times ProductRotH on WN18RR: training against geoopt and PyKEEN, ranking against PyG's `test`,
and a sparse step as the graph grows. Slow peers run for part of an epoch, and are extrapolated.

PyKEEN is skipped unless it is installed.
"""

import argparse
import importlib.util
import itertools
import statistics
import time

import torch
from inputs import generate_triples
from timing import measure_min_time
from torch_geometric.nn import RotatE
from torch_peers import GeooptRotH, GeooptSpace

import torch_geometric_wpm as wpm

SPACE, DIM, NEGATIVE_COUNT, BATCH_SIZE = '(H32)^2', 64, 50, 500


def create_rot_h(num_nodes, num_relations, edge_index, peer=False, **options):
    model_class, space = (GeooptRotH, GeooptSpace(SPACE)) if peer else (wpm.nn.ProductRotH, SPACE)
    model = model_class(
        num_nodes,
        num_relations,
        space,
        objective='logistic',
        num_negatives=NEGATIVE_COUNT,
        **options,
    )
    model.set_graph(edge_index)
    return model


def create_pykeen_rotate(train, triples):
    """RotatE and its loss. It has no inverse relations, so it scores half as many triples."""
    from pykeen.models import RotatE
    from pykeen.sampling import BasicNegativeSampler
    from pykeen.triples import CoreTriplesFactory

    factory = CoreTriplesFactory.create(triples.t(), train.num_nodes, train.num_relations)
    model = RotatE(triples_factory=factory, embedding_dim=DIM // 2, loss='softplus', random_seed=0)
    sampler = BasicNegativeSampler(mapped_triples=triples.t(), num_negs_per_pos=NEGATIVE_COUNT)

    def compute_loss(*columns):
        positives = torch.stack(columns, 1)
        negatives = sampler.corrupt_batch(positives).view(-1, 3)
        negative_scores = model.score_hrt(negatives).view(len(positives), -1)
        return model.loss.process_slcwa_scores(model.score_hrt(positives), negative_scores)

    return model, compute_loss


def create_optimizer_step(loss, optimizers):
    def run_step(batch):
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss(*batch).backward()
        for optimizer in optimizers:
            optimizer.step()

    return run_step


def measure_epoch_time(model, loss, triples, steps):
    run_step = create_optimizer_step(loss, [torch.optim.Adam(model.parameters(), 1e-3, fused=True)])
    batches = triples[:, torch.randperm(triples.size(1))].split(BATCH_SIZE, dim=1)
    run_step(batches[0])
    seconds = measure_min_time(
        lambda: [run_step(batch) for batch in batches[:steps]], 2, warm_up=False
    )
    return seconds * len(batches) / len(batches[:steps])


def print_timings(title, unit, times):
    print(title)
    for name, value in times.items():
        print(f'  {name:<48}{value:9.3f} {unit}{value / next(iter(times.values())):8.1f}x')


def compare_training(train, triples, steps):
    def create_model(**options):
        return create_rot_h(train.num_nodes, train.num_relations, train.edge_index, **options)

    times = {}
    for name, model in (
        ('', create_model()),
        (', curvatures per relation', create_model(relation_curvatures=True)),
    ):
        times[f'ProductRotH{name}'] = measure_epoch_time(
            model, model.loss, triples, None if not name else steps
        )
    for name, shared in ('own', False), ('shared', True):
        model = create_model(peer=True)
        model.shares_negatives = shared
        times[f'geoopt calls, {name} negatives'] = measure_epoch_time(
            model, model.loss, triples, steps
        )
    if importlib.util.find_spec('pykeen'):
        times["PyKEEN's RotatE"] = measure_epoch_time(
            *create_pykeen_rotate(train, triples), triples, 3 * steps
        )
    print_timings(
        f'One epoch: {SPACE}, {NEGATIVE_COUNT} negatives, batches of {BATCH_SIZE}, dense Adam',
        's',
        times,
    )


def compare_ranking(splits, query_count):
    train, _, test = splits
    sizes = train.num_nodes, train.num_relations
    ours, rotate = create_rot_h(*sizes, train.edge_index).eval(), RotatE(*sizes, DIM // 2).eval()
    queries = (
        test.edge_index[0, :query_count],
        test.edge_type[:query_count],
        test.edge_index[1, :query_count],
    )
    rank = wpm.metrics.filtered_ranking
    runs = {
        'filtered_ranking, ProductRotH': (lambda: rank(ours, test, splits), 2 * test.num_edges),
        "PyG's test, ProductRotH": (lambda: ours.test(*queries, 20_000, log=False), query_count),
        "PyG's test, RotatE": (lambda: rotate.test(*queries, 20_000, log=False), query_count),
        'filtered_ranking, RotatE': (lambda: rank(rotate, queries, splits), 2 * query_count),
    }
    times = {
        name: measure_min_time(run, 2, False) / count * 1e3 for name, (run, count) in runs.items()
    }
    print_timings(f'One query among {train.num_nodes:,} entities', 'ms', times)


def compare_sizes(sizes, steps):
    times = {}
    for size in sizes:
        triples = generate_triples(size, 11, 2 * size)
        model = create_rot_h(size, 11, triples[::2], sparse=True)
        sparse = torch.optim.SparseAdam(model.entity_parameters())
        run_step = create_optimizer_step(
            model.loss, [sparse, torch.optim.Adam(model.shared_parameters(), fused=True)]
        )
        durations = []
        for batch in itertools.islice(itertools.cycle(triples.split(BATCH_SIZE, dim=1)), steps):
            start = time.perf_counter()
            run_step(batch)
            durations.append(time.perf_counter() - start)
        times[f'{size:,} entities'] = statistics.median(durations) * 1e3
    print_timings("The median sparse step, excluding the gate's refresh", 'ms', times)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', default='data', help='the directory of the data sets')
    parser.add_argument('--steps', type=int, default=10, help='the timed steps of each slow peer')
    parser.add_argument('--sizes', type=int, nargs='+', default=[10**4, 10**5, 10**6])
    args = parser.parse_args()
    print(f'{torch.get_num_threads()} threads')
    splits = wpm.datasets.load_knowledge_graph(args.root, 'WN18RR')
    (head, tail), rel = splits[0].edge_index, splits[0].edge_type
    compare_training(splits[0], torch.stack([head, rel, tail]), args.steps)
    compare_ranking(splits, 3 * args.steps)
    compare_sizes(args.sizes, 10 * args.steps)
