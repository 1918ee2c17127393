"""The benchmarks at a tiny size, and the coverage of the public API by their cases."""

import fnmatch
import importlib
import inspect
import math
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric.datasets
from torch_geometric.data import Data

import torch_geometric_wpm as wpm
from torch_geometric_wpm.ops import registration

BENCHMARKS = Path(__file__).parents[1] / 'examples' / 'benchmarks'


class DatasetStub(list):
    name = 'stub'


def create_graph_dataset(*_):
    return DatasetStub([wpm.datasets.ring_of_trees()])


def create_knowledge_graph(*_):
    edges, types = torch.randint(40, (3, 2, 60)), torch.randint(3, (3, 60))
    sizes = {'num_nodes': 40, 'num_relations': 3}
    return [Data(edge_index=e, edge_type=t, **sizes) for e, t in zip(edges, types, strict=True)]


def create_ratings(*_):
    return wpm.datasets.leave_one_out(torch.randint(20, (2, 60)), num_negatives=1)


@pytest.fixture(autouse=True)
def stub_environment(monkeypatch, tmp_path):
    """Replaces the downloads by stubs. The benchmark modules are unloaded afterwards, since they
    keep references to the stubs, and the examples have some of the same names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(BENCHMARKS)
    for name in 'ReconstructionDataset', 'HGCNDataset', 'load_ogb':
        monkeypatch.setattr(wpm.datasets, name, create_graph_dataset)
    for name in 'Planetoid', 'TUDataset':
        monkeypatch.setattr(torch_geometric.datasets, name, create_graph_dataset)
    monkeypatch.setattr(wpm.datasets, 'load_knowledge_graph', create_knowledge_graph)
    monkeypatch.setattr(wpm.datasets, 'load_movielens', create_ratings)
    monkeypatch.setattr('urllib.request.urlopen', lambda url, **_: pytest.fail(f'Stub {url}'))
    yield
    benchmark_modules = {path.stem for path in BENCHMARKS.iterdir()}
    for name in [name for name in sys.modules if name.partition('.')[0] in benchmark_modules]:
        del sys.modules[name]


@pytest.fixture
def run_benchmark(monkeypatch, capsys):
    def run_benchmark(command):
        script, *args = command.split()
        monkeypatch.setattr(sys, 'argv', [script, *args])
        runpy.run_path(str(BENCHMARKS / script), run_name='__main__')
        return capsys.readouterr().out

    return run_benchmark


def parse_table(out):
    """The cells of each row below the header."""
    return [line[2:-2].split(' | ') for line in out.splitlines() if line.startswith('| `')]


def list_public_calls(module=wpm):
    """The functions and classes in the `__all__` lists, and the methods that we define."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from list_public_calls(value)
        elif callable(value):
            yield name
        for base in getattr(value, '__mro__', ()):
            for method in vars(base) if base.__module__.startswith(wpm.__name__) else ():
                member = getattr(base, method)
                # PyG adds methods of a generated module to a layer's class on first use.
                is_generated = f'{base.__module__}_' in str(getattr(member, '__module__', ''))
                if inspect.isroutine(member) and not is_generated and not method.startswith('_'):
                    yield f'{name}.{method}'


def test_each_public_call_has_a_case_or_a_reason():
    cases, public = importlib.import_module('cases'), set(list_public_calls())
    assert {'embed', 'ProductSpace', 'ProductSpace.cdist', 'Embedding.load'} <= public
    timed = {call for case in cases.CASES for call in case.calls}
    untimed = {p: fnmatch.filter(public, p) for p in ' '.join(cases.UNTIMED.values()).split()}
    classes = {call.partition('.')[0] for call in timed}
    uncovered = public.difference(timed, classes, *untimed.values())
    assert not uncovered, 'Give each a case in examples/benchmarks/cases, or a reason in UNTIMED'
    assert not timed - public
    assert not [pattern for pattern, names in untimed.items() if not names]


def test_all_calls_run_and_agree_with_their_peers(run_benchmark):
    rows = parse_table(run_benchmark('all_calls.py --scale 0 --time-budget 0'))
    assert [row[0] for row in rows] == [c.title for c in importlib.import_module('cases').CASES]
    assert all(row[2] or 'is not installed' in row[-1] for row in rows)


@pytest.mark.parametrize('model', ['ProductEmbedding', 'ProductRotH', 'HyperML', 'SkipGram'])
def test_the_peers_of_models_use_no_generated_kernel(model, monkeypatch):
    cases = [c for c in importlib.import_module('cases').CASES if c.calls[0].startswith(model)]
    peers = [peer for case in cases for peer in list(case.runs(case.small))[1:]]

    def require_reference_backend(requested, *_):
        assert requested == 'reference'
        return requested

    monkeypatch.setattr(registration, 'select_backend', require_reference_backend)
    assert len(peers) >= 2
    for peer in peers:
        peer.call()


def test_all_calls_reports_why_a_peer_is_skipped(run_benchmark, monkeypatch):
    monkeypatch.setitem(sys.modules, 'networkx', None)
    out = run_benchmark(
        'all_calls.py cycle_graph split_nodes --scale 0.002 --time-budget 0 --peer-timeout 0'
    )
    cycle, larger_cycle, *splits = parse_table(out)
    assert 'networkx is not installed' in cycle[-1] and larger_cycle[1] == '400 nodes'
    assert [row[1] for row in splits] == ['100 nodes', '200 nodes', '2,000 nodes']
    assert [row[4] for row in splits] == ['RandomNodeSplit', 'RandomNodeSplit', '']
    assert 'RandomNodeSplit not run' in splits[2][-1] and splits[2][-2].endswith('for 10x')


def test_all_calls_fails_if_a_peer_disagrees(run_benchmark, monkeypatch):
    monkeypatch.setattr(wpm.ProductSpace, 'projx', lambda self, x: 2 * x)
    with pytest.raises(SystemExit, match=r'a different result for `ProductSpace\.projx`'):
        run_benchmark('all_calls.py projx --scale 0 --time-budget 0')


def test_summary_lists_the_lowest_ratios_and_excess_growth():
    report, case = importlib.import_module('report'), importlib.import_module('cases').CASES[0]

    def create_rows(name, power, seconds):
        renamed_case, peers = (
            case._replace(calls=[name], variant='', power=power),
            [report.Cost('p', 2, 0)],
        )
        large = report.Row(renamed_case, 10, None, report.Cost('ours', 1, 1e7), peers)
        return large, report.Row(renamed_case, 100, large, report.Cost('ours', seconds, 1e8), peers)

    ratios, growth = report.format_summary(
        [*create_rows('a', 1, 50), *create_rows('b', 2, 100)]
    ).split('Growing')
    assert '- `b`, against p: 2.0 at 10, 0.020 at 100\n- `a`' in ratios
    assert growth.splitlines()[2:] == ['- `a`: 50x the time for 10x']


def test_peak_memory_excludes_earlier_allocations():
    def allocate_blocks():
        return len([b'x' * 10_000 for _ in range(4_000)])  # Below malloc's mmap threshold.

    assert torch.ones(50_000_000).all()  # An earlier, higher peak.
    memory = (
        importlib.import_module('timing').measure_call(allocate_blocks, time_budget=1e-9).memory
    )
    if math.isnan(memory):
        pytest.skip('needs Linux with glibc')
    assert 30e6 < memory < 60e6


@pytest.mark.parametrize(
    ('command', 'expected'),
    [
        ('distances.py --small --no-compile', 'Gram form'),
        ('convolution.py --max-edges 0', 'cached CSR'),
        ('gate.py --max-edges 2000 --seconds 0', '| 32 molecules |'),
        ('edge_list.py --edges 100', 'names and lengths'),
        ('embed.py tree', '| tree | 40 |'),
        ('first_call.py GCNConv', '| `ProductGCNConv` |'),
        ('threads.py', 'OpenMP'),
        ('gpu.py --device cpu --tiny', 'dense_diff_pool'),
        ('graph_geometry.py --parts exact_delta exact_curvature small_graphs', 'exact = True'),
        ('knowledge_graph.py --steps 1 --sizes 100', 'geoopt calls, own negatives'),
        ('large_table.py --rows 100 --repeats 1', '| `read_interactions` | names |'),
        ('recommendation.py --peer-steps 1', 'pull_push'),
        ('space_choice.py --side 3 --dim 1 --effort 0.01', '| geometric |'),
    ],
)
def test_script_runs(run_benchmark, monkeypatch, command, expected):
    timing = importlib.import_module('timing')
    monkeypatch.setattr(timing, 'measure_min_time', lambda call, *_, **__: [call(), 1.0][1])
    monkeypatch.setattr(timing, 'run_in_subprocess', lambda function, *args: function(*args))
    assert expected in run_benchmark(command)


def test_words(run_benchmark):
    pytest.importorskip('gensim')
    importlib.import_module('inputs').write_text(Path('corpus.txt'), 2_000)
    assert run_benchmark('words.py --corpus corpus.txt --dims 10').count('(H5)^2') == 3
