"""Biconnected blocks, by Hopcroft and Tarjan's depth-first search."""

from numpy import ndarray, uint32, uint64

from ...utils.jit import kernel

# The rows of `state` in `label_blocks`.
DISCOVERY_TIME, LOW_LINK, NEXT_ARC, DFS_STACK, NODE_STACK = range(5)


@kernel
def label_blocks(
    indptr: ndarray, indices: ndarray, labels: ndarray, heads: ndarray, state: ndarray
) -> int:
    """Labels each node with the block of the edge to its parent; roots keep the label -1. A block's
    head is its only node with another label. `state` is zeros of shape `[5, num_nodes]`. Returns
    the number of blocks."""
    time = num_blocks = stack_size = 0
    for root in range(len(labels)):
        if state[DISCOVERY_TIME, root]:
            continue
        depth, state[DFS_STACK, 0] = 0, root
        while depth >= 0:
            node = uint32(state[DFS_STACK, depth])
            if not state[DISCOVERY_TIME, node]:
                time += 1
                state[DISCOVERY_TIME, node] = state[LOW_LINK, node] = time
                state[NEXT_ARC, node] = indptr[node]
            arc, low_link = state[NEXT_ARC, node], state[LOW_LINK, node]
            if arc < indptr[node + 1]:
                neighbour = uint32(indices[arc])
                state[NEXT_ARC, node] = arc + 1
                discovery_time = state[DISCOVERY_TIME, neighbour]
                if not discovery_time:
                    depth += 1
                    state[DFS_STACK, depth] = state[NODE_STACK, stack_size] = neighbour
                    stack_size += 1
                elif discovery_time < low_link:
                    state[LOW_LINK, node] = discovery_time
                continue
            depth -= 1
            if depth < 0:
                break
            parent = uint32(state[DFS_STACK, depth])
            if low_link < state[LOW_LINK, parent]:
                state[LOW_LINK, parent] = low_link
            if low_link >= state[DISCOVERY_TIME, parent]:
                while labels[node] < 0:
                    stack_size -= 1
                    labels[state[NODE_STACK, stack_size]] = num_blocks
                heads[num_blocks] = parent
                num_blocks += 1
    return num_blocks


@kernel
def copy_block(
    indptr: ndarray,
    indices: ndarray,
    labels: ndarray,
    nodes: ndarray,
    local_index: ndarray,
    block_indptr: ndarray,
    block_indices: ndarray,
    source_arcs: ndarray,
) -> None:
    """Writes the subgraph on a block's `nodes`, head first, and each arc's index in the graph.
    `local_index` maps each of `nodes` to its index in the block.

    The head's row is never read, because a hub can be the head of many blocks.
    """
    head, block = nodes[0], labels[nodes[1]]
    num_arcs = num_head_arcs = 0
    # The first pass counts the head's arcs, and the second writes every row.
    for member in range(1, len(nodes)):
        node = uint32(nodes[member])
        for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
            num_arcs += indices[arc] == head
    block_indptr[0], block_indptr[1] = 0, num_arcs
    for member in range(1, len(nodes)):
        node = uint32(nodes[member])
        for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
            neighbour = uint32(indices[arc])
            if neighbour == head:
                block_indices[num_head_arcs], source_arcs[num_head_arcs] = member, arc
                num_head_arcs += 1
            elif labels[neighbour] != block:
                continue
            block_indices[num_arcs], source_arcs[num_arcs] = local_index[neighbour], arc
            num_arcs += 1
        block_indptr[member + 1] = num_arcs
