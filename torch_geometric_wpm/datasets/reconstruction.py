import os
from collections.abc import Callable

from torch_geometric.data import Data

from ..io import read_edge_list
from ._base import VerifiedDataset, normalize_name

_FILES = {
    'csphd': {'ca-CSphd.edges': '26d761c07db457623c1e0be9644f62f188d376335a317b69b4de7f20e7c202ca'},
    'power': {
        'inf-power.edges': '443f9385688a553ee5a5c226d53f15ae0bfd81bbe4f4772aa50c389bc2760f3d'
    },
    'cities': {'usca312.edges': 'ec90a9cf4e81ff6c0f05310bc7b3cb0d71c058f409d2e849439269d71f234037'},
    'facebook': {
        'facebook_combined.edges': (
            'a36e770e621ddd8421fe9a0fa06fc80070651662deb113eab91da4cb3a207920'
        )
    },
    'wordnet': {
        'wordnet.edges': '403bc47aecfec820245d8c210ee9b69a725360262f7d63397edc7e65932f8190'
    },
}


class ReconstructionDataset(VerifiedDataset):
    r"""The connected, undirected graphs on which low-distortion embeddings are compared, from
    `HazyResearch/hyperbolics <https://github.com/HazyResearch/hyperbolics>`_.
    Only :obj:`'cities'` has edge lengths, in :obj:`edge_length`.

    Args:
        root (str): The parent of the data set's directory, which is named :obj:`name`.
        name (str): :obj:`'csphd'`, :obj:`'power'`, :obj:`'cities'`, :obj:`'facebook'` or
            :obj:`'wordnet'`.
        transform (callable, optional): Applied to the graph on every access.
            (default: :obj:`None`)
        pre_transform (callable, optional): Applied to the graph before it is saved to disk.
            (default: :obj:`None`)
        force_reload (bool, optional): Whether to process the raw files again.
            (default: :obj:`False`)
    """

    url = (
        'https://raw.githubusercontent.com/HazyResearch/hyperbolics/'
        '59f79b1225775e3deb5b1f7c4238bf539648a329/data/edges'
    )

    def __init__(
        self,
        root: str | os.PathLike[str],
        name: str,
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
    ) -> None:
        self.name = normalize_name(name, _FILES)
        self.files = _FILES[self.name]
        super().__init__(root, transform, pre_transform, force_reload)

    def read_graphs(self) -> list[Data]:
        return [read_edge_list(self.raw_paths[0])]
