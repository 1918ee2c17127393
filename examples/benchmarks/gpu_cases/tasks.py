"""Whole tasks: a knowledge graph's epoch and ranking, and `embed`."""

from inputs import generate_small_world

import torch_geometric_wpm as wpm

from . import knowledge_graph


def create_cases(args):
    data = knowledge_graph.load_data(args.data)
    name = 'FB15k-237' if args.data else "random triples of FB15k-237's size"
    if not args.tiny:
        yield f'One epoch, {name}', {'ours': knowledge_graph.create_epoch(data, args.device)}
        ranking = knowledge_graph.create_ranking(data, args.device)
        functions = {'ours': ranking, 'our reference': wpm.use_backend('reference')(ranking)}
        yield f'Filtered ranking, {name}', functions
    for node_count in [100] if args.tiny else [10_000, 1_000_000]:
        graph = generate_small_world(node_count)

        def embed_graph(graph=graph):
            effort = 0.01 if args.tiny else 1
            wpm.embed(graph, '(H2)^5', effort=effort, device=args.device, progress=False)

        yield f'embed, (H2)^5, {node_count:,} nodes', {'ours': embed_graph}
