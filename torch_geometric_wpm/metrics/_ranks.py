"""The rank of each query's answer among the items that are not known for the query."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ops
from ..nn.kge._rot_h_scorer import ScoreBlock
from ..ops.reference.ranking import compare_scores
from ..utils.queries import KnownItems, encode_ids, expand_ranges, query_batches

_SCALAR_LAYOUT = ops.Layout('E', (1,))
# The queries and the items of a tile, and the pairs and the gathered values of one kernel launch.
_TILE_ROWS, _TILE_COLUMNS = 64, 256
_PAIRS_PER_LAUNCH, _VALUES_PER_LAUNCH = 2**29, 2**23
_MIN_PAIRS = 2**21


def rank_scores(
    scores: Tensor, answer: Tensor, known_row: Tensor, known_item: Tensor, tie_weight: float
) -> Tensor:
    """The rank of the `answer` in each row of `scores`. No known item may come twice."""
    scores = scores if scores.is_floating_point() else scores.double()
    answer_score = scores.gather(1, answer.unsqueeze(1)).squeeze(1)
    count = ops.count_higher_scores(scores, answer_score, _SCALAR_LAYOUT, tie_weight).double()
    known_scores = scores[known_row, known_item], answer_score.index_select(0, known_row)
    known_terms = compare_scores(*known_scores, None, tie_weight).double()
    known_terms.masked_fill_(known_item == answer.index_select(0, known_row), 0)
    count.index_add_(0, known_row, known_terms, alpha=-1)
    return 1 + count - compare_scores(answer_score, answer_score, None, tie_weight)


def prefers_tiles(query_count: int, known: KnownItems) -> bool:
    """Whether `rank_block` beats storing the scores. Each known item costs it a tile's column."""
    return query_count * known.num_items > max(_MIN_PAIRS, 4 * _TILE_ROWS * len(known.item))


def rank_block(
    block: ScoreBlock,
    answer: Tensor,
    key: Tensor,
    known: KnownItems,
    batch_size: int | None,
    report_progress: Callable[[int], object],
) -> Tensor:
    """`rank_scores` for queries with ascending keys, without storing a score.

    The answers' scores, the count among all items and the count among the known items all come from
    one kernel. Another kernel would round differently, and so lose ties.
    """
    row, item = (torch.arange(len(points), device=key.device) for points in (block.x, block.y))
    answer_key, item_key = encode_ids(answer), encode_ids(item)

    def rank_pairs(
        answer_score: Tensor,
        group: Tensor,
        first: Tensor,
        stop: Tensor,
        items: Tensor,
        item_group: Tensor,
    ) -> list[Tensor]:
        """`ops.rank_answers` for each query and `items[first:stop]`, which are those of its group.
        These ranges ascend, so that few tiles cover them."""
        rows = F.pad(row, (0, -len(row) % _TILE_ROWS), value=len(row) - 1).view(-1, _TILE_ROWS)
        start = first[rows[:, 0]]
        count = (stop[rows[:, -1]] - start + _TILE_COLUMNS - 1) // _TILE_COLUMNS
        row_tile, step = expand_ranges(torch.zeros_like(count), count, int(count.sum()))
        # A tile may overrun `items`, into padding that no query's group has.
        items, item_group = (
            F.pad(ids, (0, _TILE_COLUMNS), value=-1) for ids in (items, item_group)
        )
        offset = torch.arange(_TILE_COLUMNS, device=key.device)
        totals = [answer_score.new_zeros(rows.shape) for _ in range(2)]
        tile_count = max(_VALUES_PER_LAUNCH // (_TILE_COLUMNS * block.y.size(1)), 1)
        for tiles, steps in zip(row_tile.split(tile_count), step.split(tile_count), strict=True):
            position = (start[tiles] + steps * _TILE_COLUMNS).unsqueeze(1) + offset
            i, j = rows[tiles], items[position]
            x, _, weight, x_bias, _, *geometry = block.select_rows(i)
            results = ops.rank_answers(
                x, block.y[j], weight, x_bias, block.y_bias[j], answer_score[i], answer_key[i],
                item_key[j], encode_ids(group[i]), encode_ids(item_group[position]), *geometry,
            )  # fmt: skip
            for total, result in zip(totals, results, strict=True):
                total.index_add_(0, tiles, result)
        return [total.flatten()[: len(row)] for total in totals]

    answer_score = rank_pairs(block.x.new_zeros(len(row)), row, row, row + 1, answer, row)[0]
    known_range = known.offsets[key], known.offsets[key + 1]
    known_count = rank_pairs(answer_score, key, *known_range, known.item, known.key)[1]
    counts, x_group, y_group = [], torch.zeros_like(answer_key), torch.zeros_like(item_key)
    batch_size = max(_PAIRS_PER_LAUNCH // len(item), 1) if batch_size is None else batch_size
    for rows in query_batches(len(row), len(item), batch_size):
        batch = block.select_rows(rows)
        keys = answer_key[rows], item_key, x_group[rows], y_group
        counts.append(ops.rank_answers(*batch[:5], answer_score[rows], *keys, *batch[5:])[1])
        report_progress(len(batch.x))
    return 1 + torch.cat(counts).double() - known_count
