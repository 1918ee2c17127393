"""Runs a formula on symbols, which gives the program of one kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..layout import Group, Layout
from ..operands import Operand
from ..plan import Specialization
from .autodiff import Gradients
from .graph import Graph, Node, Op, eliminate_dead_nodes
from .symbol import Symbol, SymbolicLayout


class Program(NamedTuple):
    nodes: list[Node]
    inputs: Sequence[Operand | None]
    outputs: list[Operand]
    reduction: Op  # How an output combines the items that it lacks.
    item_axes: str
    layout: Layout
    groups: list[Group]


def trace_program(specialization: Specialization, skipped_axis: str | None = None) -> Program:
    operator, inputs, layout, options, gradients, is_fused = specialization
    reduction = Op[operator.reduction.upper()]
    graph, groups = Graph(skipped_axis), layout.group_factors()
    item_axes = 'nm' if operator.is_pairwise else 'n'

    def insert_operand(op: Op, number: int, operand: Operand, values: Sequence[Any]) -> Symbol:
        """An input or an output. `values` holds the operands of each group's node."""
        nodes = (
            graph.insert(op, value, _get_axes(operand, g), g if operand.feature else None, number)
            for g, value in zip(groups, values, strict=True)
        )
        return Symbol(graph, nodes)

    def read_input(number: int, operand: Operand) -> Symbol:
        return insert_operand(Op.INPUT, number, operand, [()] * len(groups))

    symbols: list[Any] = [each and read_input(number, each) for number, each in enumerate(inputs)]
    symbolic_layout = SymbolicLayout(graph, layout, groups)
    results = operator.evaluate(symbols[: len(operator.inputs)], symbolic_layout, options)
    outputs: list[tuple[Operand, Sequence[Node]]] = []

    if is_fused or not gradients:
        for operand, result in zip(operator.results, results, strict=True):
            nodes, items = result.nodes, set(item_axes)
            for axis in item_axes:
                if axis not in operand.items:
                    nodes = [graph.reduce(reduction, n, axis, n.group, items) for n in nodes]
                    items = items - {axis}
            outputs.append((operand, nodes))

    if gradients:
        tape = Gradients(graph, [node for number in gradients for node in symbols[number].nodes])
        operand = operator.results[0]
        upstream = [graph.constant(1)] * len(groups) if is_fused else symbols[-1].nodes
        seeds = list(zip(results[0].nodes, upstream, groups, strict=True))
        for node, term, group in seeds if operand.feature else seeds[:1]:
            tape.add_term(node, term, _get_axes(operand, group).union(item_axes), group)
        tape.propagate()
        for number in gradients:
            differentiated: Any = inputs[number]
            outputs.append((differentiated, list(map(tape.get_gradient, symbols[number].nodes))))

    stores: list[Node] = []
    for number, (operand, nodes) in enumerate(outputs):
        # The kernel that skips the sums over n leaves the pairs to the other one.
        is_skipped = skipped_axis == 'n' and operand.items == 'nm'
        if not is_skipped and not all(node.is_constant(0) for node in nodes):
            stores += insert_operand(Op.OUTPUT, number, operand, [[n] for n in nodes]).nodes
    live_nodes = eliminate_dead_nodes(graph.nodes, stores)
    output_operands = [operand for operand, _ in outputs]
    return Program(live_nodes, inputs, output_operands, reduction, item_axes, layout, groups)


def _get_axes(operand: Operand, group: Group) -> frozenset[str]:
    features = {'': '', 'k': 'k', 'd': 'kd' if group.dim > 1 else 'k'}
    return frozenset(operand.items + features[operand.feature])
