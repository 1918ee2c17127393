"""The table of all_calls.py, and the summary of its lowest ratios and superlinear growth."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from cases.table import Case

TABLE_HEADER = (
    '| Call | Size | Time | Memory | Peer | Its time | Its memory | Ratio | Growth | Notes |\n'
    '|---|---|--:|--:|---|--:|--:|--:|--:|---|'
)
MAX_SUMMARY_ROWS = 15
# Cache misses alone can double the time per item.
GROWTH_TOLERANCE = 2
MEMORY_NOISE_BYTES = 4e6


class Cost(NamedTuple):
    name: str
    seconds: float
    memory: float


@dataclass
class Row:
    case: Case
    size: int
    previous: 'Row | None'
    ours: Cost | None = None
    peers: list[Cost] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_mismatch: bool = False

    @property
    def peer(self):
        return min(self.peers, key=lambda peer: peer.seconds, default=None)

    @property
    def ratio(self):
        return self.peer.seconds / self.ours.seconds

    @property
    def workload_growth(self):
        return (self.size / self.previous.size) ** self.case.power

    @property
    def time_growth(self):
        return self.ours.seconds / self.previous.ours.seconds

    @property
    def memory_growth(self):
        return self.ours.memory / max(self.previous.ours.memory, MEMORY_NOISE_BYTES)


def format_number(value):
    """Two significant digits, or all integer digits if there are more."""
    return f'{value:,.0f}' if value >= 9.95 else f'{value:#.2g}'


def format_duration(seconds):
    unit, scale = ('s', 1) if seconds >= 1 else ('ms', 1e3) if seconds >= 1e-3 else ('µs', 1e6)
    return f'{format_number(seconds * scale)} {unit}'


def format_cost(cost):
    if cost is None:
        return '', ''
    memory = '< 1 MB' if cost.memory < 1e6 else f'{format_number(cost.memory / 1e6)} MB'
    return format_duration(cost.seconds), '' if math.isnan(cost.memory) else memory


def format_row(row):
    slower_peers = [
        f'{peer.name} {format_duration(peer.seconds)}' for peer in row.peers if peer != row.peer
    ]
    has_grown = row.previous and row.ours
    cells = [
        row.case.title,
        f'{row.size:,} {row.case.unit}',
        *format_cost(row.ours),
        row.peer.name if row.peer else '' if row.previous and row.previous.peer else 'none',
        *format_cost(row.peer),
        format_number(row.ratio) if row.peer else '',
        f'{format_number(row.time_growth)}x for {row.workload_growth:g}x' if has_grown else '',
        '; '.join(row.notes + slower_peers),
    ]
    return f'| {" | ".join(cells)} |'


def format_summary(rows):
    rows_by_title = {}
    for row in sorted((row for row in rows if row.peer), key=lambda row: row.ratio):
        rows_by_title.setdefault(row.case.title, []).append(row)
    lines = ['', 'The lowest ratios, by size:', '']
    for title, call_rows in list(rows_by_title.items())[:MAX_SUMMARY_ROWS]:
        call_rows.sort(key=lambda row: row.size)
        ratios = ', '.join(f'{format_number(row.ratio)} at {row.size:,}' for row in call_rows)
        lines.append(f'- {title}, against {call_rows[-1].peer.name}: {ratios}')

    lines += ['', f'Growing over {GROWTH_TOLERANCE} times as fast as the workload:', '']
    for row in (row for row in rows if row.previous and row.ours):
        for quantity, growth in ('time', row.time_growth), ('memory', row.memory_growth):
            if growth > GROWTH_TOLERANCE * row.workload_growth:
                lines.append(
                    f'- {row.case.title}: {format_number(growth)}x the {quantity} '
                    f'for {row.workload_growth:g}x'
                )
    return '\n'.join(lines if lines[-1] else [*lines, '- nothing'])
