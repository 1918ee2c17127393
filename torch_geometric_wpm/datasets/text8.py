import string
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from ..utils.tokenizer import Tokenizer
from ._base import VerifiedDataset
from ._download import Checksums

_FILES: Checksums = {'text8': None}
_NUM_CHARACTERS = 10**8


class Text8(VerifiedDataset):
    r"""Matt Mahoney's text8: 100 million characters of cleaned English Wikipedia, on one line.

    :obj:`path` is the text file, for :func:`~torch_geometric_wpm.embed_words`. The one
    :class:`~torch_geometric.data.Data` has the vocabulary as :obj:`node_names`, in order of first
    appearance, each word's :obj:`frequency`, and the text as word indices in :obj:`tokens`.

    Args:
        root (str): The parent of the data set's directory, :obj:`text8`.
        transform (callable, optional): Applied to the data on every access. (default: :obj:`None`)
        pre_transform (callable, optional): Applied to the data before it is saved to disk.
            (default: :obj:`None`)
        force_reload (bool, optional): Whether to process the raw file again.
            (default: :obj:`False`)
    """

    name = 'text8'
    url = 'http://mattmahoney.net/dc/text8.zip'
    files = _FILES

    @property
    def path(self) -> Path:
        r"""The text file."""
        return Path(self.raw_paths[0])

    def read_graphs(self) -> list[Data]:
        text = self.path.read_bytes()
        # No checksum is known, but length and alphabet are fixed by the corpus's definition.
        self.check_count(len(text), _NUM_CHARACTERS, 'bytes')
        invalid_bytes = text.translate(None, f' {string.ascii_lowercase}'.encode())
        self.check_count(len(invalid_bytes), 0, 'bytes other than a-z and space')

        tokenizer = Tokenizer()
        blocks = list(tokenizer.encode_blocks(self.path, 'ascii'))
        # The id 0 marks the end of a line, and text8 has none.
        tokens = torch.from_numpy(np.concatenate(blocks)).sub_(1)
        words = list(tokenizer.vocabulary)[1:]
        return [
            Data(tokens=tokens, frequency=tokens.bincount(), node_names=words, num_nodes=len(words))
        ]
