from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Ranking:
    r"""The result of :func:`filtered_ranking`.

    Args:
        mrr (float): The mean reciprocal rank.
        mean_rank (float): The mean rank. The best is 1.
        hits (dict[int, float]): For each :math:`k`, the fraction of ranks up to :math:`k`.
        ranks (torch.Tensor): The ranks themselves, as :obj:`[num_sides, num_triples]`. With both
            sides, the heads' come first.
        unknown_count (int, optional): The triples that :meth:`KnowledgeGraphEmbedding.evaluate
            <torch_geometric_wpm.KnowledgeGraphEmbedding.evaluate>` left out, because they have an
            unknown name. (default: :obj:`0`)
    """

    mrr: float
    mean_rank: float
    hits: dict[int, float]
    ranks: Tensor = field(repr=False)
    unknown_count: int = 0

    def __str__(self) -> str:
        hits = (f', Hits@{k} {fraction:.4f}' for k, fraction in self.hits.items())
        text = f'MRR {self.mrr:.4f}, mean rank {self.mean_rank:.1f}{"".join(hits)}'
        if self.unknown_count:
            total = self.unknown_count + self.ranks.size(1)
            text += f' (left out for unknown names: {self.unknown_count:,} of {total:,} triples)'
        return text
