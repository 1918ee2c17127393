"""Runs the README's first example and one training step on the installed package."""

import platform
import re
import sys
from pathlib import Path

import torch
from torch_geometric.nn import Sequential

import torch_geometric_wpm as wpm


def check_installation():
    assert Path(wpm.__file__).is_relative_to(sys.prefix), f'{wpm.__file__} is not an installed copy'

    readme = (Path(__file__).parents[1] / 'README.md').read_text(encoding='utf-8')
    namespace = {}
    torch.manual_seed(0)
    exec(re.search(r'```python\n(.*?)```', readme, re.DOTALL)[1], namespace)
    data = namespace['data']
    assert namespace['emb'].distortion < 0.1

    conv = wpm.nn.ProductGCNConv(8, 'H3 x S3 x E2')
    model = Sequential('x, edge_index', [(conv, 'x, edge_index -> x')])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.randn(data.num_nodes, 8)
    loss = model(x, data.edge_index).square().mean()
    loss.backward()
    optimizer.step()
    assert model(x, data.edge_index).square().mean() < loss

    print(
        f'{wpm.__version__} works on Python {platform.python_version()}, torch {torch.__version__}'
    )


# PyG's Sequential imports the module that constructs it.
if __name__ == '__main__':
    check_installation()
