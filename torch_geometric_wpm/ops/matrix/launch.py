"""Traces a formula of `reference.gate`, and runs its kernel on a batch of graphs."""

import array
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...utils.threads import run_in_threads
from ..compiler.graph import Op
from ..cpu.jit import compile_function
from .emitter import Emitter
from .program import NODE_COUNT, Program
from .symbol import Matrix, SymbolicGraph

_MIN_NODES_PER_THREAD = 2048


class GraphBatch(NamedTuple):
    """Graphs of consecutive nodes. All arrays are contiguous int64, and the offsets ascend."""

    node_offsets: np.ndarray
    max_node_count: int
    edge_offsets: Tensor
    neighbours: Tensor


class Network(NamedTuple):
    """`formula(x, graphs, layers)`, whose layers are linear maps, and the sizes of its inputs.

    `shapes` are those of the weight and then the bias of each layer; the last may lack its bias.
    If `is_encoded`, the first layer has been applied to `x`, and is not among them.
    """

    formula: Callable[..., Any]
    column_count: int
    shapes: tuple[Sequence[int], ...]
    is_encoded: bool

    def create_layers(self, parameters: Sequence[Any]) -> list[Callable[[Tensor], Tensor]]:
        def apply_layer(index: int, x: Tensor) -> Tensor:
            return x if index < 0 else F.linear(x, *parameters[index : index + 2])

        indices = range(-2 * self.is_encoded, len(parameters), 2)
        return [functools.partial(apply_layer, index) for index in indices]


class Kernel:
    """Computes a network's results. The first has a row for each node or graph, and each other is
    multiplied by a `scale` and summed over the graphs. With `first_gradient`, it computes the
    gradients of the inputs from that index on instead.

    The inputs are contiguous float32: `x`, the parameters, and any gradients of the results.
    """

    def __init__(self, network: Network, first_gradient: int | None = None) -> None:
        program, is_shared = Program(), list[bool]()

        def add_array(op: Op, operands: Any, shape: Any, shared: bool) -> Matrix:
            is_shared.append(shared)
            return Matrix(program, program.add(op, operands, shape, len(is_shared) - 1))

        scale = add_array(Op.INPUT, [], (1, 1), True)
        x = add_array(Op.INPUT, [], (NODE_COUNT, network.column_count), False)
        parameters = [add_array(Op.INPUT, [], (1, *shape)[-2:], True) for shape in network.shapes]
        first, *others = network.formula(x, SymbolicGraph(), network.create_layers(parameters))
        nodes = [first.node, *((result * scale).node for result in others)]
        self._row_shapes = [first.shape]
        self._summed_shapes: Sequence[Sequence[int]] = [()] * len(others)
        if first_gradient is not None:
            shapes = enumerate(map(program.get_shape, nodes))
            upstream = [add_array(Op.INPUT, [], shape, index > 0).node for index, shape in shapes]
            inputs = [matrix.node for matrix in (x, *parameters)][first_gradient:]
            nodes = program.differentiate(nodes, upstream, inputs)
            self._row_shapes, self._summed_shapes = [x.shape][first_gradient:], network.shapes
        outputs = [
            add_array(Op.OUTPUT, [node], program.get_shape(node), i >= len(self._row_shapes)).node
            for i, node in enumerate(nodes)
        ]
        emitter = Emitter(program, outputs, is_shared)
        self._function = compile_function(emitter.source)
        self._scratch_sizes = emitter.schedule.fixed_size, emitter.schedule.size_per_node

    def run(self, inputs: Sequence[Tensor], graphs: GraphBatch, scale: float) -> list[Tensor]:
        """Raises an `IndexError` if an edge joins two graphs."""
        x, node_count, graph_count = inputs[0], len(inputs[0]), len(graphs.node_offsets) - 1
        outputs = [
            x.new_empty(node_count if rows == NODE_COUNT else graph_count, columns)
            for rows, columns in self._row_shapes
        ]
        scale_buffer = array.array('f', [scale])
        addresses = [
            graphs.node_offsets.__array_interface__['data'][0],
            graphs.edge_offsets.data_ptr(),
            graphs.neighbours.data_ptr(),
            scale_buffer.buffer_info()[0],
            *map(Tensor.data_ptr, (*inputs, *outputs)),
        ]
        scratch_size = self._scratch_sizes[0] + self._scratch_sizes[1] * graphs.max_node_count

        def run_part(start: int, stop: int) -> list[Tensor]:
            sums, scratch = list(map(x.new_zeros, self._summed_shapes)), x.new_empty(scratch_size)
            arguments = array.array('q', [start, stop, *addresses, *map(Tensor.data_ptr, sums)])
            if self._function(arguments.buffer_info()[0], scratch.data_ptr()):
                raise IndexError('An edge joins two graphs')
            return sums

        grain = graph_count * _MIN_NODES_PER_THREAD // max(node_count, 1)
        sums, *other_parts = run_in_threads(run_part, graph_count, grain)
        for part in other_parts if sums else ():
            torch._foreach_add_(sums, part)
        return [*outputs, *sums]


get_kernel = functools.cache(Kernel)
