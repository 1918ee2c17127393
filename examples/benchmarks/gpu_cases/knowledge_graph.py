"""An epoch and the filtered ranking of FB15k-237, as `fit_knowledge_graph` runs them."""

import itertools
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

import torch_geometric_wpm as wpm
from torch_geometric_wpm.knowledge_graph import settings, training
from torch_geometric_wpm.training import Epoch, History, WorkerGroup

ENTITY_COUNT, RELATION_COUNT, TRIPLE_COUNTS = 14_541, 237, (272_115, 17_535, 20_466)


def load_data(directory):
    """The three splits from train.txt, valid.txt and test.txt, or random triples of their sizes."""
    if directory is not None:
        return wpm.io.read_triples(
            *(Path(directory) / f'{part}.txt' for part in ('train', 'valid', 'test'))
        )
    sizes = {'num_nodes': ENTITY_COUNT, 'num_relations': RELATION_COUNT}
    return [
        Data(
            edge_index=torch.randint(ENTITY_COUNT, (2, count)),
            edge_type=torch.randint(RELATION_COUNT, (count,)),
            **sizes,
        )
        for count in TRIPLE_COUNTS
    ]


def stack_columns(data):
    return torch.stack([data.edge_index[0], data.edge_type, data.edge_index[1]])


def create_model(train, device):
    defaults = settings.list_settings(stack_columns(train), settings.DEFAULT_DIM, 1)[0]
    space = settings.create_space(defaults.signature)
    model = wpm.nn.ProductAffine(
        train.num_nodes, train.num_relations, space, **defaults.model_options
    )
    model.set_graph(train.edge_index)
    return model.to(device), defaults.schedule


def create_epoch(data, device):
    model, schedule = create_model(data[0], device)
    parts = training.split_queries(stack_columns(data[0]).to(device))
    optimizer = training.create_optimizer(model, schedule.lr)
    train_epoch = training.create_epoch_function(model, optimizer, parts, schedule.batch_size)
    indices = itertools.cycle(range(schedule.epoch_count))
    state = schedule.epoch_count, History(), np.random.default_rng(0), WorkerGroup(False)
    return lambda: train_epoch(Epoch(next(indices), *state, torch.device(device)))


def create_ranking(data, device):
    model = create_model(data[0], device)[0].eval()
    train, val, test = (tuple(stack_columns(part).to(device)) for part in data)
    model.fit_link_rules(train)

    def run_ranking():
        wpm.metrics.filtered_ranking(model, test, [train, val])

    return run_ranking
