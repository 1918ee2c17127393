"""The meanings of column headings."""

import re
from itertools import chain, product

type Match = tuple[int | None, ...]  # The column of each role, or None if no heading names it.

_NUMBERED_PAIRS = [('1', '2'), ('a', 'b')]
_DIRECTED_PAIRS = [
    *product(['source', 'src', 'origin'], ['target', 'tgt', 'destination', 'dest', 'dst']),
    *[('from', 'to'), ('start', 'end'), ('head', 'tail'), ('subject', 'object')],
    *[('parent', 'child'), ('sender', 'receiver'), ('u', 'v'), ('h', 't'), ('s', 'o')],
]
_ID_WORDS = {'node', 'vertex', 'id', 'entity', 'token'}
_NODE_WORDS = _ID_WORDS | {'name', 'user', 'person', 'city', 'gene', 'protein', 'word', 'v'}
_RELATION_WORDS = {'relation', 'relationship', 'rel', 'predicate', 'r', 'p'}
PARENT_WORDS = {'parent', 'ancestor', 'hypernym', 'superclass', 'broader', 'manager', 'supervisor'}
CHILD_WORDS = {'child', 'descendant', 'hyponym', 'subclass', 'subcategory', 'narrower', 'employee'}
_IMPLIED_PARENT_WORDS = {'category', 'class', 'reports', 'to', 'id'}  # Beside a column of children.
LENGTH_WORDS = {'length', 'distance', 'dist', 'km', 'miles'}
STRENGTH_WORDS = {'weight', 'w', 'strength', 'similarity', 'affinity', 'count', 'frequency'}
TIME_WORDS = {'time', 'timestamp', 'date', 'datetime'}
METADATA_WORDS = TIME_WORDS | {'year', 'valid', 'type', 'index', 'key', 'label', 'unnamed'}
_AMOUNT_WORDS = {'cost', 'rating', 'score', 'stars', 'plays', 'quantity', 'price', 'amount'}
VALUE_WORDS = METADATA_WORDS | LENGTH_WORDS | STRENGTH_WORDS | _AMOUNT_WORDS
_PROPERTY_WORDS = VALUE_WORDS | {'lat', 'latitude', 'lon', 'lng', 'longitude', 'x', 'y'}
_USER = 'user|customer|client|buyer|member|visitor|reader|listener|reviewer|u'
_ITEM = 'item|movie|film|product|sku|isbn|asin|artist|song|track|book|article|game|i'
_WORD = re.compile(r'[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+')


def _split_words(headings: list[str]) -> list[tuple[str, ...]]:
    return [tuple(map(str.lower, _WORD.findall(heading))) for heading in headings]


def find_columns(headings: list[str], keywords: set[str]) -> list[int]:
    """Returns the columns that have one of `keywords`, except rates such as 'km_h'."""
    words = enumerate(map(set, _split_words(headings)))
    return [i for i, own in words if own & keywords and not own & {'speed', 'per', 'h', 'hour'}]


def match_nodes(headings: list[str]) -> list[Match]:
    """Returns the most specific pairs of headings that differ in one word, like 'FromId' and
    'ToId'. A numbered pair must name nodes, since 'Gate A' and 'Gate B' can be data."""
    words = _split_words(headings)
    indices, vocabulary = {own: i for i, own in enumerate(words)}, set(chain(*words))
    ranks: dict[Match, tuple[bool, ...]] = {}
    if words[:1] == words[1:2] and words[0] and _ID_WORDS.issuperset(words[0]):
        ranks[0, 1] = (False, True, True)
    for first, second in filter(vocabulary.issuperset, _DIRECTED_PAIRS + _NUMBERED_PAIRS):
        for index, own in enumerate(words):
            partner = indices.get(tuple(second if word == first else word for word in own), index)
            is_node = bool(stem := set(own) - {first}) and stem <= _NODE_WORDS
            is_directed = (first, second) not in _NUMBERED_PAIRS and not stem & _PROPERTY_WORDS
            if first in own and partner != index and (is_node or is_directed):
                is_bare = not stem and first != 'start'  # 'start' and 'end' are often times.
                ranks[index, partner] = (is_bare, is_node and stem <= _ID_WORDS, is_node)
    best = max(ranks.values(), default=None)
    return [pair for pair, rank in ranks.items() if rank == best]


def match_directed_nodes(headings: list[str]) -> list[Match]:
    """Like `match_nodes`, but the edges of a table like 'id, parent_id' run from the child."""
    words, pairs = list(map(set, _split_words(headings))), match_nodes(headings)
    columns = [i for i, own in enumerate(words) if own and not own & _PROPERTY_WORDS]
    parents = [i for i in columns if words[i] & PARENT_WORDS]
    children = [i for i in columns if words[i] & CHILD_WORDS]
    if not parents and not pairs and len(columns) == 2 and len(children) == 1:
        parents = [i for i in columns if words[i] <= _IMPLIED_PARENT_WORDS]
    if not parents or (pairs and pairs[0][0] not in parents):
        return pairs
    ranks: dict[Match, tuple[bool, ...]] = {}
    for child, parent in product(columns, parents):
        own, stem = words[child], words[parent] - PARENT_WORDS
        has_stem, is_node = bool(stem) and stem <= own, own <= _NODE_WORDS or len(columns) == 2
        rank = (own - CHILD_WORDS == stem, has_stem, bool(own & CHILD_WORDS), is_node)
        if child not in parents and any(rank):
            ranks[child, parent] = rank
    best = max(ranks.values(), default=None)
    return [pair for pair, rank in ranks.items() if rank == best]


def match_triple(headings: list[str]) -> list[Match]:
    if not (pairs := match_nodes(headings)):
        return []
    words = [set(own) - {'id', 'name', 'token', 'edge'} for own in _split_words(headings)]
    named = [
        i for i, own in enumerate(words) if own and own - {'type'} <= _RELATION_WORDS | {'label'}
    ]
    relations = _get_candidates([i for i in named if words[i] & _RELATION_WORDS] or named)
    return [(head, relation, tail) for head, tail in pairs for relation in relations]


def match_interaction(headings: list[str]) -> list[Match]:
    names = list(enumerate(map(''.join, _split_words(headings))))
    patterns = (f'({role})(id|name|code|no|number)?(token)?' for role in (_USER, _ITEM))
    users, items = ([i for i, name in names if re.fullmatch(p, name)] for p in patterns)
    return list(product(_get_candidates(users), _get_candidates(items)))


def _get_candidates(columns: list[int]) -> list[int | None]:
    """Two candidates suffice to show that a role is ambiguous."""
    return [*columns[:2]] or [None]
