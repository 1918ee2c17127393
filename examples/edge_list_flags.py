"""The arguments of `read_edge_list` as flags, for the examples that read a user's file."""

import argparse

from torch_geometric_wpm.io import read_edge_list


def parse_optional(value):
    return None if value.lower() == 'none' else value


def parse_column(value):
    return int(value) if value.isdecimal() else parse_optional(value)


FLAGS = {
    'columns': {
        'type': parse_column,
        'nargs': 2,
        'metavar': 'COLUMN',
        'help': 'a heading, or an index from 0',
    },
    'length': {'type': parse_column, 'metavar': 'COLUMN', 'help': "or 'none'"},
    'header': {'action': argparse.BooleanOptionalAction},
    'delimiter': {'type': lambda value: value.replace(r'\t', '\t')},
    'comments': {'type': parse_optional, 'help': "the characters that start a comment, or 'none'"},
    'skip_lines': {'type': int},
    'decimal': {'choices': ['.', ','], 'metavar': 'CHARACTER'},
    'num_nodes': {'type': int},
    'encoding': {},
    'na_filter': {'action': argparse.BooleanOptionalAction},
}


def add_flags(parser):
    group = parser.add_argument_group('edge list', 'for a file with an ambiguous layout')
    for name, options in FLAGS.items():
        group.add_argument(f'--{name.replace("_", "-")}', default=argparse.SUPPRESS, **options)


def read(path, args):
    try:
        data = read_edge_list(path, **{k: v for k, v in vars(args).items() if k in FLAGS})
    except ValueError as error:
        hint = 'Pass arguments as flags, such as --length none, --columns 0 2 or --no-header'
        raise ValueError(f'{error}\n{hint}') from None
    if 'edge_weight' in data and 'edge_length' not in data and data.edge_weight.diff().any():
        raise ValueError(
            f'{path} has a column of strengths. Pass --length COLUMN if its values are lengths '
            '(larger means farther apart), or --length none to count hops'
        )
    return data
