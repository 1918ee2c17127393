"""Layers and models."""

from ._sharing import share_space
from .aggr.midpoint_aggregation import MidpointAggregation
from .conv.product_gat_conv import ProductGATConv
from .conv.product_gcn_conv import ProductGCNConv
from .conv.product_gine_conv import ProductGINEConv
from .conv.product_rgcn_conv import ProductRGCNConv
from .dense.hyperplane_classifier import HyperplaneClassifier
from .dense.product_linear import ProductLinear
from .gate.diff_pool_gate import DiffPoolGate
from .gate.factor_weights import FactorWeights
from .gate.graph_weights import GraphWeights
from .gate.node_gate import NodeGate
from .kge.product_affine import ProductAffine
from .kge.product_rot_h import ProductRotH
from .models.distance_decoder import DistanceDecoder
from .models.hyper_ml import HyperML
from .models.product_embedding import ProductEmbedding
from .models.product_gcn import ProductGCN
from .models.skip_gram import SkipGram
from .norm.product_batch_norm import ProductBatchNorm

__all__ = [
    'DiffPoolGate',
    'DistanceDecoder',
    'FactorWeights',
    'GraphWeights',
    'HyperML',
    'HyperplaneClassifier',
    'MidpointAggregation',
    'NodeGate',
    'ProductAffine',
    'ProductBatchNorm',
    'ProductEmbedding',
    'ProductGATConv',
    'ProductGCN',
    'ProductGCNConv',
    'ProductGINEConv',
    'ProductLinear',
    'ProductRGCNConv',
    'ProductRotH',
    'SkipGram',
    'share_space',
]
