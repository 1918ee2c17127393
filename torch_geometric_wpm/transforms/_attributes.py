"""Sets attributes so that PyG's batching and transforms classify them correctly."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import GlobalStorage


class GraphAttributeStorage(GlobalStorage):
    """A storage that records its graph-level attributes. PyG infers an attribute's level from its
    shape, so it would duplicate or slice a tensor of shape `[1]` on a graph with one edge."""

    _graph_attribute_shapes: dict[str, tuple[int, ...]]

    def is_graph_attr(self, key: str) -> bool:
        # The shape differs if the user has since assigned another value to `key`.
        return self._graph_attribute_shapes.get(key, False) == getattr(self[key], 'shape', None)

    def is_node_attr(self, key: str) -> bool:
        return not self.is_graph_attr(key) and super().is_node_attr(key)

    def is_edge_attr(self, key: str) -> bool:
        return not self.is_graph_attr(key) and super().is_edge_attr(key)


torch.serialization.add_safe_globals([GraphAttributeStorage])


def get_graph_attribute_names(data: Data | HeteroData) -> list[str]:
    store = data.stores[0]
    return list(filter(store.is_graph_attr, store)) if type(store) is GraphAttributeStorage else []


def mark_graph_attributes(data: Data | HeteroData, names: Iterable[str]) -> None:
    """Excludes the tensors `names` from the node and edge attributes of `data`."""
    store = data.stores[0]
    shapes = {name: tuple(store[name].shape) for name in [*get_graph_attribute_names(data), *names]}
    if shapes and isinstance(store, GlobalStorage):  # A HeteroData has one storage per level.
        object.__setattr__(store, '__class__', GraphAttributeStorage)
        store._graph_attribute_shapes = shapes


def set_graph_attribute(data: Data | HeteroData, name: str, values: Tensor) -> None:
    """Sets an attribute with one value per graph."""
    data[name] = values
    mark_graph_attributes(data, [name])
    if isinstance(data, Batch):
        _register_slices(data, None, name, torch.arange(len(values) + 1))


def set_node_attribute(data: Data | HeteroData, store: Any, name: str, values: Tensor) -> None:
    """Sets an attribute with one row per node of `store`."""
    store[name] = values
    if isinstance(data, Batch) and 'ptr' in store:
        _register_slices(data, store._key, name, store.ptr.cpu())


def _register_slices(batch: Batch, node_type: str | None, name: str, offsets: Tensor) -> None:
    """`batch[i]` and `batch.to_data_list()` drop every attribute that has no slices."""
    if not hasattr(batch, '_slice_dict'):
        return
    for table_name, entry in ('_slice_dict', offsets), ('_inc_dict', None):
        table = copy.copy(getattr(batch, table_name))  # The transform's input shares the original.
        if node_type is None:
            table[name] = entry
        else:
            table[node_type] = {**table.get(node_type, {}), name: entry}
        setattr(batch, table_name, table)
