import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

EXAMPLES = Path(__file__).parents[2] / 'examples'


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, 'argv', [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f'{name}.py'), run_name='__main__')
        return capsys.readouterr().out

    return run_script


@pytest.mark.parametrize(
    'example, dataset, source, target, options, min_score',
    [
        ('node_classification', 'airport', 'hgcn/airport', 'airport/raw', '--epochs 30', 85),
        (
            'node_classification', 'disease_nc', 'hgcn/disease_nc', 'disease_nc/raw',
            '--epochs 2 --features structural', None,
        ),
        ('link_prediction', 'airport', 'hgcn/airport', 'airport/raw', '--epochs 15', 75),
        ('link_prediction_ddi', 'ogbl-ddi', 'ogb/ogbl_ddi', 'ogbl_ddi', '--epochs 2', None),
        ('graph_classification', 'proteins', 'tu/PROTEINS', 'PROTEINS', '--epochs 3', 55),
        (
            'graph_classification', 'ogbg-molbace', 'ogb/ogbg_molbace', 'ogbg_molbace',
            '--epochs 1', None,
        ),
    ],
)  # fmt: skip
def test_comparisons(
    run_example, real_data, tmp_path, example, dataset, source, target, options, min_score
):
    shutil.copytree(real_data / source, tmp_path / target)
    options = f'--dataset {dataset} --models mlp gate --seeds 1 --no-tuning {options}'
    output = run_example(example, '--root', tmp_path, *options.split())
    scores = dict(re.findall(r'(?m)^(\w+) +([\d.]+) ±', output))
    assert list(scores) == ['mlp', 'gate']
    # A run that is too short to beat chance must still train the curvatures, from -1 and 1.
    assert min_score is None or float(scores['gate']) >= min_score
    hyperbolic, spherical = map(float, re.search(r'curvature=\[(\S+), (\S+),', output).groups())
    assert hyperbolic < 0 < spherical and (hyperbolic, spherical) != (-1, 1)


def parse_percentage(output, label='Test accuracy'):
    return float(re.search(rf'{label}: ([\d.]+)%', output)[1])


def test_heterogeneous_graph(run_example):
    out = run_example('heterogeneous_graph', '--epochs', 30)
    assert parse_percentage(out) > 80
    assert out.count('weights') == 4
    curvatures = re.findall(r'curvature=\[.*?\]', out)
    assert len(curvatures) == 4 and len(set(curvatures)) == 1


def test_molecule_classification(run_example, real_data, tmp_path):
    shutil.copytree(real_data / 'tu/MUTAG', tmp_path / 'MUTAG')
    output = run_example('molecule_classification', '--root', tmp_path, '--epochs', 15)
    assert parse_percentage(output) > 75  # The larger class has 66% of the molecules.


def test_relational_node_classification(run_example):
    output = run_example('relational_node_classification', '--epochs', 30)
    # The features alone allow 55%, and neighbours without their edge types add nothing.
    assert parse_percentage(output, 'Features alone') < 60
    assert parse_percentage(output) > 85


@pytest.mark.skipif(not (WITH_PYG_LIB or WITH_TORCH_SPARSE), reason='needs a neighbour sampler')
def test_mini_batch_training(run_example):
    output = run_example('mini_batch_training', '--nodes', 2000, '--epochs', 4)
    assert parse_percentage(output, 'Features alone') < 62
    assert parse_percentage(output) > 80


def test_layer_comparison(run_example, real_data, tmp_path):
    shutil.copytree(real_data / 'heterophilous/chameleon_filtered', tmp_path / 'chameleon_filtered')
    options = '--datasets chameleon_filtered --seeds 2 --epochs 8 --no-tuning'
    rows = run_example('layer_comparison', '--root', tmp_path, *options.split()).split('nodes,')[1:]
    assert len(rows) == 2  # GCN and GAT.
    for row in rows:
        scores = {k: float(v) for k, v in re.findall(r'(?m)^  (\w[\w -]*?) +(\S+) ±', row)}
        # The largest class has 27% of the nodes.
        assert min(scores['pyg'], scores['default'], scores['curved']) > 30
        expected = scores['curved'] - scores['pyg']
        assert scores['curved - pyg'] == pytest.approx(expected, abs=0.02)
        _, counterpart_count, *product_counts = re.findall(r'(\d+) parameters', row)
        assert product_counts == [counterpart_count] * 2


def parse_weighting_scores(output):
    return {name: float(score) for name, score in re.findall(r'(?m)^  (\w+) +(\S+) ±', output)}


def test_gate_reconstruction(run_example):
    options = '--tasks generated --models uniform shallow node --seeds 1 --epochs 2'
    scores = parse_weighting_scores(run_example('gate_reconstruction', *options.split()))
    # An encoder that puts all nodes on one point has a D_avg of 100%.
    assert len(set(scores.values())) == 3 and max(scores.values()) < 30


@pytest.mark.parametrize(
    'example, task, source, epoch_count',
    [
        ('gate_graph_tasks', 'proteins', 'tu/PROTEINS', 2),
        ('gate_node_tasks', 'nodes:cora', 'planetoid/Cora', 8),
        ('gate_node_tasks', 'links-bias:cora', 'planetoid/Cora', 8),
    ],
)
def test_gate_tasks(run_example, real_data, tmp_path, example, task, source, epoch_count):
    shutil.copytree(real_data / source, tmp_path / Path(source).name)
    options = f'--tasks {task} --models gate node --seeds 1 --epochs {epoch_count}'
    scores = parse_weighting_scores(run_example(example, '--root', tmp_path, *options.split()))
    assert list(scores) == ['gate', 'node'] and min(scores.values()) > 60
