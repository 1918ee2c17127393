import dataclasses
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ..geometry import ProductSpace
from ..metrics.knowledge_graph import filtered_ranking
from ..metrics.ranking import Ranking
from ..nn.kge._triple_index import TripleIndex
from ..nn.kge.product_affine import ProductAffine
from ..nn.kge.triples import Side, Triples, drop_duplicate_triples, stack_triples, to_columns
from ..training import Run, reset_torch_modes
from ..utils.archive import PathLike, load_archive, save_archive, wrap_load_errors
from ..utils.name_table import NameTable
from ..utils.validation import check_integer
from .extension import extend_model
from .inputs import Columns, TripleSource, convert_triples
from .relations import score_relations

Name = str | int
Predictions = list[tuple[str, float]]

_KIND, _VERSION = 'knowledge graph embedding', 1
_MODEL_PREFIX = 'model.'


class KnowledgeGraphEmbedding:
    r"""A trained model with the names of its entities and relations, and the triples that it knows:
    what :func:`fit_knowledge_graph` returns. An unknown name raises a :class:`KeyError` that
    suggests close names.

    Args:
        model (ProductAffine): The model, which stays available as :obj:`model`.
        entities ([str]): The name of each entity id.
        relations ([str]): The name of each relation id.
        known (Data or tuple or list, optional): The true triples, as ids, which predictions leave
            out and :meth:`evaluate` filters by. (default: none)
    """

    def __init__(
        self,
        model: ProductAffine,
        entities: Sequence[str] | NameTable,
        relations: Sequence[str] | NameTable,
        known: Triples | Sequence[Triples] = (),
    ) -> None:
        if not isinstance(model, ProductAffine):
            raise TypeError(f"'model' must be a ProductAffine, got {type(model).__name__}")
        self.model = model.eval()
        self.entities, self.relations = (
            names if isinstance(names, NameTable) else NameTable(names, noun)
            for names, noun in [(entities, 'entity'), (relations, 'relation')]
        )
        if (len(self.entities), len(self.relations)) != (model.num_nodes, model.num_relations):
            raise ValueError(
                f'{len(self.entities)} entity names and {len(self.relations)} relation names do '
                f'not match {model}'
            )
        self._known = _index_triples(stack_triples(model, known))

    def predict_tails(
        self, head: Name, relation: Name, k: int = 10, exclude_known: bool = True
    ) -> Predictions:
        r"""Up to :obj:`k` tails and their scores, the best first. With :obj:`exclude_known`, it
        leaves out the tails of known triples."""
        return self._predict_entities(head, relation, 'tail', k, exclude_known)

    def predict_heads(
        self, relation: Name, tail: Name, k: int = 10, exclude_known: bool = True
    ) -> Predictions:
        r"""Like :meth:`predict_tails`, for the heads. The scores are the inverse relation's, and
        differ from :meth:`score`."""
        return self._predict_entities(tail, relation, 'head', k, exclude_known)

    @torch.no_grad()
    def _predict_entities(
        self, name: Name, relation: Name, side: Side, k: int, exclude_known: bool
    ) -> Predictions:
        check_integer('k', k, 1)
        anchor, rel = self.entities.get_index(name), self.relations.get_index(relation)
        query = self._to_ids([[anchor], [rel]])
        keys = self.model._compute_sort_keys(query[0], query[1], side)[0]
        if exclude_known:
            _, directed, answer = self._known.find_links(query[0].cpu())
            keys[answer[directed == 2 * rel + (side == 'head')]] = -torch.inf
        keys, indices = _select_best(keys, k)
        return self.entities.label_scores(self.model._to_scores(keys), indices)

    @torch.no_grad()
    def predict_relations(
        self, head: Name, tail: Name, k: int = 10, exclude_known: bool = True
    ) -> Predictions:
        r"""Up to :obj:`k` relations from :obj:`head` to :obj:`tail` and their scores, the best
        first. A score is the logarithm of the expected number of such triples."""
        check_integer('k', k, 1)
        pair = self._to_ids([self.entities.get_index(name) for name in (head, tail)])
        scores = score_relations(self.model, self._known, pair)
        if exclude_known:
            directed = self._known.find_links(*pair.cpu().split(1))[1]
            scores[directed[directed % 2 == 0] // 2] = -torch.inf
        return self.relations.label_scores(*_select_best(scores, k))

    @torch.no_grad()
    def score(self, head: Name, relation: Name, tail: Name) -> float:
        r"""The score that :meth:`predict_tails` gives :obj:`tail`. Higher is better. Among the
        tails of one head and relation, it is a log-probability plus a constant."""
        tables = self.entities, self.relations, self.entities
        ids = map(NameTable.get_index, tables, (head, relation, tail))
        return self.model(*self._to_ids(list(ids))).item()

    def evaluate(
        self,
        test: TripleSource,
        k: int | Sequence[int] = (1, 3, 10),
        side: Literal['both', 'head', 'tail'] = 'both',
        *,
        columns: Columns = None,
    ) -> Ranking:
        r"""The :func:`~torch_geometric_wpm.metrics.filtered_ranking` of the :obj:`test` triples,
        filtered by them and by all known triples. Triples with an unknown name are left out, and
        counted in the result's :obj:`unknown_count`. :obj:`test` and :obj:`columns` are as for
        :func:`fit_knowledge_graph`."""
        named = convert_triples(test, columns)
        triples = named.renumber(self.entities, self.relations)
        is_known = (triples >= 0).all(0)
        if len(is_known) == 0:
            raise ValueError("'test' has no triples")
        if not is_known.any():
            head, rel, tail = named.triples[:, 0].tolist()
            example = named.entities[head], named.relations[rel], named.entities[tail]
            raise ValueError(
                f"All {len(is_known):,} triples of 'test' have an unknown name, such as {example}"
            )
        known = to_columns(self._known.get_triples())
        ranking = filtered_ranking(self.model, to_columns(triples[:, is_known]), known, k, side)
        return dataclasses.replace(ranking, unknown_count=int((~is_known).sum()))

    def extend(
        self,
        new_triples: TripleSource,
        seed: int = 0,
        *,
        columns: Columns = None,
        progress: bool = True,
    ) -> 'KnowledgeGraphEmbedding':
        r"""Adds triples in place, and returns this object. New entities and relations are fitted to
        their triples, while all existing parameters stay as they are. The triples become known, and
        the link rules apply to them. :obj:`new_triples`, :obj:`columns` and :obj:`progress` are as
        for :func:`fit_knowledge_graph`."""
        check_integer('seed', seed, 0)
        with reset_torch_modes():
            named = convert_triples(new_triples, columns)
            head, rel, tail = named.triples
            entities = _extend_names(self.entities, named.entities, torch.cat([head, tail]))
            relations = _extend_names(self.relations, named.relations, rel)
            triples = drop_duplicate_triples(named.renumber(entities, relations))
            run = Run('extend', '', seed, progress=progress, label='Extending')
            model = extend_model(run, self.model, triples, len(entities), len(relations))
            known = _index_triples(torch.cat([self._known.get_triples(), triples], 1))
        self.model, self.entities, self.relations, self._known = model, entities, relations, known
        return self

    def save(self, path: PathLike) -> None:
        r"""Writes the model, the names and the known triples to a file that :meth:`load` reads. An
        existing file is replaced atomically."""
        model = self.model
        tensors = {_MODEL_PREFIX + name: tensor for name, tensor in model.state_dict().items()}
        tensors['entities'], tensors['relations'] = map(
            NameTable.to_tensor, (self.entities, self.relations)
        )
        tensors['known'] = self._known.get_triples().int()
        fields = {'signature': str(model.space.signature), 'options': model._get_options()}
        save_archive(path, _KIND, _VERSION, fields, tensors)

    @classmethod
    def load(cls, path: PathLike) -> 'KnowledgeGraphEmbedding':
        r"""Reads a file that :meth:`save` wrote, onto the CPU. Nothing in it is unpickled."""
        with reset_torch_modes(), torch.random.fork_rng(devices=[]):
            fields, tensors = load_archive(path, _KIND, _VERSION)
            with wrap_load_errors(path):
                entities = NameTable.from_tensor(tensors.pop('entities'), 'entity')
                relations = NameTable.from_tensor(tensors.pop('relations'), 'relation')
                known = to_columns(tensors.pop('known'))
                state = {name.removeprefix(_MODEL_PREFIX): t for name, t in tensors.items()}
                space = ProductSpace(fields['signature'], learnable=False)
                model = ProductAffine(len(entities), len(relations), space, **fields['options'])
                model.to(state['node_emb.weight'].dtype).load_state_dict(state)
                return cls(model, entities, relations, known)

    def _to_ids(self, ids: list[int] | list[list[int]]) -> Tensor:
        return torch.tensor(ids, device=self.model.node_emb.weight.device)

    def __repr__(self) -> str:
        return (
            f'KnowledgeGraphEmbedding of {len(self.entities):,} entities, {len(self.relations):,} '
            f'relations and {len(self._known.relation) // 2:,} known triples in '
            f'{self.model.space.signature}'
        )


def _index_triples(triples: Tensor) -> TripleIndex:
    index = TripleIndex().cpu()
    index.set_triples(drop_duplicate_triples(triples))
    return index


def _extend_names(table: NameTable, other: NameTable, used_ids: Tensor) -> NameTable:
    return table.extend(other[index] for index in used_ids.unique().tolist())


def _select_best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scores, indices = scores.topk(min(k, len(scores)))
    is_candidate = scores > -torch.inf
    return scores[is_candidate], indices[is_candidate]
