"""Runs the Python blocks of each page in order, and compares their results with known values."""

import ast
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from torch_geometric_wpm import datasets

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^```python\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [p for p in (ROOT / 'README.md', *ROOT.glob('docs/*.md')) if BLOCK.search(p.read_text())]
# A comment that starts with a list of literals states the value or the shape of its expression.
STATED_LIST = re.compile(r"  # (\[(?:[][\d\s.,-]|'[^']*')*\])")
RING_DELTA = 0.5  # The hyperbolicity of a 5-cycle, which attached trees do not change.


def create_knowledge_graph(root, name):
    def create_split(size):
        edges, types = torch.randint(40, (2, size)), torch.randint(3, (size,))
        return Data(edge_index=edges, edge_type=types, num_nodes=40, num_relations=3)

    return create_split(200), create_split(20), create_split(20)


def create_dataset(root, name, pre_transform=lambda data: data):
    return [pre_transform(datasets.ring_of_trees())]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Creates the files that the pages read, and replaces their downloads by small stubs."""
    monkeypatch.chdir(tmp_path)
    Path('roads.csv').write_text('from,to,km\nOslo,Bergen,463\nBergen,Mo i Rana,1105\n')
    Path('corpus.txt').write_text('the cat sat on the mat and the dog sat on the rug\n' * 300)
    pairs = torch.stack([torch.randint(30, (400,)), torch.randint(200, (400,))])
    monkeypatch.setattr(datasets, 'load_lastfm', lambda root: datasets.leave_one_out(pairs))
    monkeypatch.setattr(datasets, 'load_knowledge_graph', create_knowledge_graph)
    monkeypatch.setattr(datasets, 'ReconstructionDataset', create_dataset)
    monkeypatch.setattr(datasets, 'HGCNDataset', create_dataset)
    scores = [('cat', 'dog', 8.0), ('cat', 'mat', 2.0), ('rug', 'mat', 9.0), ('ox', 'cat', 5.0)]
    monkeypatch.setattr(datasets, 'WordSimilarity', lambda root, name: scores)
    monkeypatch.setattr('urllib.request.urlopen', lambda url, **_: pytest.fail(f'Stub {url}'))
    yield
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def compute_distortion(data, compute_distances):
    """D_avg against the shortest paths of networkx."""
    graph = nx.Graph(data.edge_index.T.tolist())
    expected = torch.from_numpy(nx.floyd_warshall_numpy(graph, range(data.num_nodes)))
    source, target = expected.nonzero().T
    return (compute_distances(source, target) / expected[source, target] - 1).abs().mean().item()


def check_embedding(page):
    distortion = compute_distortion(page.data, page.emb.dist)
    assert distortion < 0.05 and page.emb.distortion == pytest.approx(distortion, abs=1e-4)


def check_readme(page):
    check_embedding(page)
    assert page.h.shape == (40, 16) and page.data.hyperbolicity == RING_DELTA


def check_getting_started(page):
    check_embedding(page)
    assert page.data.hyperbolicity == RING_DELTA and page.data.sectional_curvature.mean() < 0
    assert page.emb.dist(0, 7).item() == pytest.approx(2, rel=0.1)
    assert page.road_map.dist('Oslo', 'Bergen').item() == pytest.approx(463, rel=0.01)
    assert page.out.argmax(1)[page.club.train_mask].equal(page.club.y[page.club.train_mask])


def check_convolution(page):
    assert (page.h.shape, page.out.shape) == ((34, 16), (34, 4))
    assert_close(page.weight.sum(1), torch.ones(1))


def check_datasets(page):
    assert page.airport.hyperbolicity == RING_DELTA
    train_edges = set(map(tuple, page.train.edge_index.T.tolist()))
    assert train_edges.isdisjoint(
        map(tuple, page.test.edge_label_index[:, page.test.edge_label == 1].T.tolist())
    )


def check_devices(page):
    assert page.h.shape == (40, 16)
    assert_close(page.h, page.expected)


def check_operators(page):
    assert_close(page.fraction, torch.full((100,), 0.25))
    assert_close(page.t.grad, torch.ones(100), rtol=0, atol=1e-4)


def check_graph_geometry(page):
    result = page.result
    assert page.data.hyperbolicity == page.data.hyperbolicity_upper == RING_DELTA
    assert (result.delta, result.exact, result.diameter) == (RING_DELTA, True, 8)
    assert result.relative == 2 * RING_DELTA / 8


def check_layers(page):
    assert page.loss < 0.05 and (page.curvature.abs() != 1).all()
    assert all(norm.space is page.gcn.space for norm in page.gcn.norms[:-1])


def check_migrating(page):
    assert page.out.argmax(1)[page.data.train_mask].equal(page.data.y[page.data.train_mask])
    assert page.ranking.ranks.shape == (2, page.val.num_edges)  # Heads and tails.
    assert page.ranking.mrr == pytest.approx(page.ranking.ranks.reciprocal().mean().item())


def check_spaces(page):
    # The points start near the origin, where the distortion is close to 1.
    assert compute_distortion(page.data, page.model.dist) < 0.5
    assert_close(page.reached, page.y)
    assert_close(page.midpoint, page.halfway)
    assert_close(page.graph_weight.sum(1), torch.ones(2))
    # The random initial points have a distortion of 0.2 to 0.35.
    assert page.space.distortion_loss(page.points, page.points, page.target, page.weight) < 0.15


PAGE_CHECKS = {
    'README': check_readme,
    'choosing': check_embedding,
    'convolution': check_convolution,
    'datasets': check_datasets,
    'devices': check_devices,
    'getting_started': check_getting_started,
    'graph_geometry': check_graph_geometry,
    'layers': check_layers,
    'migrating': check_migrating,
    'operators': check_operators,
    'scaling': check_embedding,
    'spaces': check_spaces,
}


def run_statement(statement, page, namespace):
    stated_list = STATED_LIST.search(page.read_text().splitlines()[statement.end_lineno - 1])
    if stated_list and isinstance(statement, ast.Expr):
        value = eval(compile(ast.Expression(statement.value), page, 'eval'), namespace)
        for item in value if isinstance(value, tuple) else [value]:
            actual = [item.tolist(), list(item.shape)] if torch.is_tensor(item) else [item]
            assert ast.literal_eval(stated_list[1]) in actual, f'{page.name}:{statement.lineno}'
    else:
        exec(compile(ast.Module([statement], []), page, 'exec'), namespace)


@pytest.mark.parametrize('page', sorted(PAGES), ids=lambda page: page.name)
def test_code_blocks_give_the_expected_values(page, working_directory):
    text, namespace = page.read_text(), {}
    hook_path = ROOT / 'tests' / 'pages' / f'{page.stem}.py'
    hooks = runpy.run_path(hook_path) if hook_path.exists() else {}
    if 'create_files' in hooks:
        hooks['create_files']()
    for original, replacement in hooks.get('REPLACEMENTS', {}).items():  # To shorten long runs.
        assert original in text
        text = text.replace(original, replacement)
    for block in BLOCK.finditer(text):
        if 'DistributedDataParallel(' in block[1]:
            store = torch.distributed.HashStore()
            torch.distributed.init_process_group('gloo', store=store, rank=0, world_size=1)
        padding = '\n' * text.count('\n', 0, block.start(1))  # So that errors give the page's line.
        for statement in ast.parse(padding + block[1]).body:
            run_statement(statement, page, namespace)
    tensors = [value for value in namespace.values() if isinstance(value, torch.Tensor)]
    assert not any(tensor.isnan().any() for tensor in tensors)
    if check_page := hooks.get('check_page', PAGE_CHECKS.get(page.stem)):
        check_page(SimpleNamespace(**namespace))
