"""Arranges a program's nodes in nested loops."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..compiler.graph import REDUCTION_OPS, Node, Op
from ..layout import Group


class Loop(NamedTuple):
    axis: str
    group: Group | None
    body: list['Node | Loop']


def schedule_nodes(nodes: Sequence[Node], lane_axis: str) -> list[Node | Loop]:
    """Chooses each node's order of loops. A loop over columns is innermost, except around a sum
    over coordinates. Its body is then short enough for the processor to overlap the iterations,
    and each sum stays in a register."""
    orders = dict.fromkeys(nodes, 'nkdm' if lane_axis == 'm' else 'nkd')
    if lane_axis == 'm':
        for node in reversed(nodes):
            if node.op in REDUCTION_OPS and node.attribute == 'd':
                orders[node] = 'nkmd'
            if orders[node] == 'nkmd':
                orders.update((each, 'nkmd') for each in node.operands if each in orders)
    return _nest_loops(nodes, orders, '')


def _nest_loops(
    nodes: Sequence[Node], orders: dict[Node, str], open_axes: str
) -> list[Node | Loop]:
    """Fuses as many nodes into each loop as can share it. Nodes run as late as possible, which
    keeps few values alive between loops."""

    def get_loop(node: Node) -> Any:
        axes = node.loop_axes.difference(open_axes)
        axis = next((axis for axis in orders[node] if axis in axes), None)
        return None if axis is None else (axis, {'k': node.group, 'm': orders[node]}.get(axis))

    users = collections.defaultdict(list)
    for node in nodes:
        for operand in node.operands:
            users[operand].append(node)
    pending = {node: get_loop(node) for node in nodes}

    def take_nodes(loop: Any) -> list[Node]:
        """Removes the last nodes that can run in `loop`."""
        axis, taken = loop and loop[0], dict[Node, None]()
        for node in reversed(pending):
            is_incomplete = node.op in REDUCTION_OPS and node.attribute == axis
            if pending[node] == loop and all(
                user in taken and not (is_incomplete or (user.op is Op.SWAP and axis == 'd'))
                for user in users[node]
                if user in pending
            ):
                taken[node] = None
        for node in taken:
            del pending[node]
        return list(reversed(taken))

    items: list[Node | Loop] = list(take_nodes(None))
    while pending:
        loop = next(reversed(pending.values()))
        assert loop is not None
        members = take_nodes(loop)
        body = _nest_loops(members, orders, open_axes + loop[0])
        items = [*take_nodes(None), Loop(loop[0], members[0].group, body), *items]
    return items


def find_loop_condition(loop: Loop, nodes: Sequence[Node]) -> Node | None:
    """A mask such that a loop over coordinates only adds zeros where the mask is false."""
    members = {item for item in loop.body if isinstance(item, Node)}
    if loop.axis != 'd' or len(members) < len(loop.body):
        return None
    used = {operand for node in nodes if node not in members for operand in node.operands}
    conditions = set()
    for node in members:
        if node in used or node.op is Op.OUTPUT:
            term = node.operands[0]
            is_masked = term.op is Op.WHERE and term.operands[2].is_constant(0)
            if not (node.op is Op.SUM and node.attribute == 'd' and is_masked):
                return None
            conditions.add(term.operands[0])
    condition = conditions.pop() if len(conditions) == 1 else None
    return None if condition is None or 'd' in condition.axes else condition
