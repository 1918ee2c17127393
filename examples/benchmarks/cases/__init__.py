"""The cases of all_calls.py, by area, and the public calls that have none."""

from . import (
    data,
    embedding,
    gate,
    geometry,
    graphs,
    hierarchy,
    knowledge_graph,
    layers,
    metrics,
    models,
    node_layers,
    recommendation,
    words,
)
from .table import CASES, Run

__all__ = ['CASES', 'UNTIMED', 'Run']
CASE_MODULES = (
    geometry,
    layers,
    node_layers,
    gate,
    models,
    embedding,
    hierarchy,
    knowledge_graph,
    recommendation,
    words,
    metrics,
    graphs,
    data,
)
CASES.sort(
    key=lambda case: [module.__name__ for module in CASE_MODULES].index(case.runs.func.__module__)
)

# Each reason, with the names or patterns that it applies to.
UNTIMED = {
    'reads a download': 'HGCNDataset* HetrecLastFM* OGBDataset* ReconstructionDataset* Text8* '
    'WordSimilarity WordSimilarity.* load_*',
    'only stores a result': 'DownloadError HeldOutRanking Hyperbolicity InteractionSplit Ranking '
    'WordSimilarityScore',
    'does no work that grows with the data': 'Signature* edge_lengths WordEmbedding.index '
    'ProductSpace.proju ProductGCN.init_conv HyperML.param_groups ProductRotH.*_parameters '
    'share_space ProductRGCNConv.initialize_parameters',
    'only fills or copies tensors': '*.reset_parameters ProductSpace.origin Embedding.to '
    'Adjacency.rescaled ProductBatchNorm.reset_running_stats',
    'only sets a thread-local option': 'use_backend',
    'is a hook of state_dict and load_state_dict': '*_extra_state',
    'is a step inside other calls': 'Adjacency.entries_of',
    'is FactorWeights.set_graph': 'ProductEmbedding.set_graph ProductRotH.set_graph '
    'SkipGram.set_graph',
    'is the call for tails, on the inverse relation': 'ProductRotH.*_heads',
    "is a hook of PyG's propagate": 'Product*Conv.message',
    'needs a neighbour sampler, which takes most of its time': 'ProductGCN.inference*',
}
for module in CASE_MODULES:
    for reason, names in getattr(module, 'UNTIMED', {}).items():
        UNTIMED[reason] = f'{UNTIMED.get(reason, "")} {names}'
