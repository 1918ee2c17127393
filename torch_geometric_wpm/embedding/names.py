"""Reads the names of a graph's nodes."""

import warnings

from torch_geometric.data import Batch, Data


def get_node_names(data: Data) -> list[str] | None:
    if (names := data.get('node_names')) is None:
        return None
    if isinstance(data, Batch) and isinstance(names[0], list):
        names = [name for graph_names in names for name in graph_names]
    if len(names) != data.num_nodes:
        message = f"'node_names' is ignored: it has {len(names)} names for {data.num_nodes} nodes"
        warnings.warn(message, stacklevel=3)
        return None
    return [str(name) for name in (names.tolist() if hasattr(names, 'tolist') else names)]
