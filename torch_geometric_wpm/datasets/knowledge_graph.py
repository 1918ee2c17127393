import os

from torch_geometric.data import Data

from ._base import VerifiedDataset, normalize_name
from ._download import Checksums

_FILES: dict[str, Checksums] = {
    'wn18rr': {
        'train.txt': '038612e783c215ee5f3ca9fbfca27b8d0739be1028fe4ee7c174aecf0b83d5df',
        'valid.txt': '453ce7202afa58094a04d2b1560ee2b02660f1c260b32ce6651c8ccedd1028ab',
        'test.txt': '0383bceaaa1096cf3c03ec021ed0048068e2355dbfc0239b292cefdac821cec5',
    },
    'fb15k-237': {
        'train.txt': '61099230e4439f90885ca9767739e31e8e32f54736fa1c35952b27997bc7c08a',
        'valid.txt': '749cbe9d923bac7b9354da5614ecfed2e0220256d442c3e04a6b303db1f273d9',
        'test.txt': 'e2e35e8e6113de220140b6f44dc71a5207b0fc6872d575e874aefe13259b655b',
    },
}
_PARTS = ('train', 'val', 'test')


def load_knowledge_graph(root: str | os.PathLike[str], name: str) -> tuple[Data, Data, Data]:
    r"""The standard training, validation and test triples of a knowledge graph, numbered as by
    PyG's :class:`~torch_geometric.datasets.WordNet18RR` and
    :class:`~torch_geometric.datasets.FB15k_237`.

    Each part has its own triples in :obj:`edge_index` and :obj:`edge_type`, and the whole graph's
    :obj:`num_nodes` and :obj:`num_relations`.

    Args:
        root (str): The parent of the data set's directory, which is named :obj:`name`,
            in lower case.
        name (str): :obj:`'WN18RR'` or :obj:`'FB15k-237'`.
    """
    train, val, test = _KnowledgeGraph(root, name)
    num_relations = max(int(part.edge_type.max()) for part in (train, val, test)) + 1
    for part in (train, val, test):
        part.num_relations = num_relations
    return train, val, test


class _KnowledgeGraph(VerifiedDataset):
    def __init__(self, root: str | os.PathLike[str], name: str) -> None:
        from torch_geometric.datasets import FB15k_237, WordNet18RR

        self.name = normalize_name(name, _FILES)
        self.files = _FILES[self.name]
        self.pyg_class = WordNet18RR if self.name == 'wn18rr' else FB15k_237
        self.url = self.pyg_class.url
        super().__init__(root)

    def read_graphs(self) -> list[Data]:
        with self.create_temporary_root() as root:
            if self.name == 'fb15k-237':
                return [self.pyg_class(root, part)[0] for part in _PARTS]
            data = self.pyg_class(root)[0]
        return [
            Data(
                edge_index=data.edge_index[:, data[f'{part}_mask']],
                edge_type=data.edge_type[data[f'{part}_mask']],
                num_nodes=data.num_nodes,
            )
            for part in _PARTS
        ]
