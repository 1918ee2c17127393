"""The quality and the speed of `fit_knowledge_graph`. Times are CPU times, so use one thread.

    python knowledge_graph_completion.py quality DIRECTORY    # beside a Euclidean model
    python knowledge_graph_completion.py pykeen DIRECTORY     # the time to PyKEEN's final MRR
    python knowledge_graph_completion.py ranking DIRECTORY    # against plain torch
    python knowledge_graph_completion.py prediction           # against a matrix-vector product

DIRECTORY has train.txt, valid.txt and test.txt.
"""

import argparse
import time

import torch
from gpu_cases.knowledge_graph import create_model, load_data, stack_columns
from inputs import generate_triples
from torch_peers import GeooptRotH, GramSpace

import torch_geometric_wpm as wpm


def measure_cpu_time(function, *args, **options):
    start = time.process_time()
    result = function(*args, **options)
    return time.process_time() - start, result


def compare_calls(title, ours, peer, repeats):
    """Prints the minimum times of interleaved calls, and returns the last results."""
    runs = [[measure_cpu_time(call) for call in (ours, peer)] for _ in range(repeats)]
    times = [min(run[index][0] for run in runs) * 1e3 for index in range(2)]
    print(f'{title}: {times[0]:.1f} ms, peer {times[1]:.1f} ms, {times[1] / times[0]:.2f}x')
    return [result for _, result in runs[-1]]


def fit_and_rank(splits, space=None, effort=1):
    """The time of the fit, and the test ranking with the link rules and without them."""
    seconds, kg = measure_cpu_time(
        wpm.fit_knowledge_graph, splits[:2], space, effort=effort, progress=False
    )
    with_rules = kg.evaluate(splits[2])
    kg.model.link_rules.clear()
    return seconds, kg.model, with_rules, kg.evaluate(splits[2])


def compare_quality(args):
    splits, space = load_data(args.directory), None
    for _ in range(2):
        seconds, model, with_rules, without_rules = fit_and_rank(splits, space, args.effort)
        print(f'{model.space}, {seconds:.0f} s\n  {with_rules}', flush=True)
        print(f'  without link rules: {without_rules}', flush=True)
        space = ' x '.join(f'E{dim}' for dim in model.space.dims)


def compare_pykeen(args):
    """ComplEx with inverse relations and all entities as negatives, and as many parameters."""
    from pykeen.pipeline import pipeline
    from pykeen.triples import CoreTriplesFactory

    splits = load_data(args.directory)
    sizes = splits[0].num_nodes, splits[0].num_relations
    train, val, test = (
        CoreTriplesFactory.create(
            stack_columns(part).T, *sizes, create_inverse_triples=part is splits[0]
        )
        for part in splits
    )
    count = sum(p.numel() for p in create_model(splits[0], 'cpu')[0].parameters())
    peer_seconds, result = measure_cpu_time(
        pipeline,
        training=train,
        validation=val,
        testing=test,
        model='ComplEx',
        model_kwargs={
            'embedding_dim': round(count / 2 / (sizes[0] + 2 * sizes[1])),
            'entity_initializer': 'xavier_normal',
            'relation_initializer': 'xavier_normal',
        },
        training_loop='lcwa',
        loss='crossentropy',
        optimizer_kwargs={'lr': args.lr},
        training_kwargs={'num_epochs': args.epochs, 'batch_size': 256},
        random_seed=0,
        device='cpu',
        use_tqdm=False,
    )
    peer_seconds *= result.train_seconds / (result.train_seconds + result.evaluate_seconds)
    peer_mrr = result.get_metric('both.realistic.inverse_harmonic_mean_rank')
    print(f'PyKEEN: MRR {peer_mrr:.4f} after {peer_seconds:.1f} s', flush=True)
    fit_and_rank(splits, effort=0.01)  # Loads the kernels.
    for effort in 0.01, 0.1, 0.25, 0.5, 1:
        seconds, _, with_rules, without_rules = fit_and_rank(splits, effort=effort)
        print(
            f'effort={effort}: MRR {with_rules.mrr:.4f} ({without_rules.mrr:.4f} without link '
            f'rules) after {seconds:.1f} s, {peer_seconds / seconds:.1f}x'
        )
        if without_rules.mrr >= peer_mrr:
            break


def rank_in_torch(score_tails, queries, known, relation_count):
    """The mean filtered rank of the tails, with ties at their mean rank."""
    known_key, order = (known[0] * relation_count + known[1]).sort()
    known_tail, ranks = known[2, order], []
    for head, rel, tail in queries.split(256, 1):
        scores, key = score_tails(head, rel), head * relation_count + rel
        answer_score = scores.gather(1, tail[:, None])
        start = torch.searchsorted(known_key, key)
        count = torch.searchsorted(known_key, key, right=True) - start
        row = torch.repeat_interleave(count)
        position = (start + count - count.cumsum(0))[row] + torch.arange(len(row))
        scores[row, known_tail[position]] = -torch.inf
        higher, tied = (scores > answer_score).sum(1), (scores == answer_score).sum(1)
        ranks.append(1 + higher + tied / 2)
    return torch.cat(ranks).mean().item()


@torch.no_grad()
def compare_ranking(args):
    splits = load_data(args.directory)
    sizes, known = (
        (splits[0].num_nodes, splits[0].num_relations),
        torch.cat([stack_columns(part) for part in splits], 1),
    )
    queries, affine = stack_columns(splits[2])[:, :3000], create_model(splits[0], 'cpu')[0].eval()
    rot_h = wpm.nn.ProductRotH(*sizes, '(H32)^2', 'uniform')
    rot_h_peer = GeooptRotH(*sizes, GramSpace('(H32)^2'), 'uniform')
    for model in affine, rot_h:
        model.node_emb.weight.normal_(std=0.1)
    rot_h_peer.load_state_dict(rot_h.state_dict())
    for model, score_tails in [
        (affine, wpm.use_backend('reference')(affine.score_tails)),
        (rot_h, rot_h_peer.score_tails),
    ]:
        ranking, mean_rank = compare_calls(
            f'{type(model).__name__}, {queries.size(1):,} tails',
            lambda m=model: wpm.metrics.filtered_ranking(m, (*queries,), (*known,), side='tail'),
            lambda score=score_tails: rank_in_torch(score, queries, known, sizes[1]),
            3,
        )
        torch.testing.assert_close(ranking.mean_rank, mean_rank, rtol=1e-3, atol=0)


def compare_prediction(args):
    model = wpm.nn.ProductAffine(args.entities, 10, '(H32)^2')
    triples = tuple(generate_triples(args.entities, 10, args.entities))
    model.fit_link_rules(triples)
    names = (list(map(str, range(count))) for count in (args.entities, 10))
    kg, table = wpm.KnowledgeGraphEmbedding(model, *names, triples), model.node_emb.weight.detach()
    compare_calls(
        f'predict_tails among {args.entities:,} entities',
        lambda: kg.predict_tails(int(triples[0][0]), int(triples[1][0])),
        lambda: (table @ table[0]).topk(10),
        20,
    )


COMPARISONS = {
    'quality': compare_quality,
    'pykeen': compare_pykeen,
    'ranking': compare_ranking,
    'prediction': compare_prediction,
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument('comparison', choices=COMPARISONS)
    parser.add_argument('directory', nargs='?', help='without it, the triples are random')
    parser.add_argument('--effort', type=float, default=1)
    parser.add_argument('--epochs', type=int, default=30, help='of PyKEEN')
    parser.add_argument('--lr', type=float, default=0.01, help='of PyKEEN')
    parser.add_argument('--entities', type=int, default=1_000_000, help='of the prediction')
    arguments = parser.parse_args()
    COMPARISONS[arguments.comparison](arguments)
