from types import SimpleNamespace

import psutil
import pytest

from torch_geometric_wpm.utils import memory

GB = 10**9
V1_UNLIMITED = 9223372036854771712
V1_CGROUPS = '5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n'
CASES = {
    'no cgroups': (None, {}, 64 * GB),
    'v2 without a limit': ('0::/\n', {'memory.max': 'max'}, 64 * GB),
    'v2 container': ('0::/\n', {'memory.max': 2 * GB}, 2 * GB),
    'v2 above the installed memory': ('0::/\n', {'memory.max': 99 * GB}, 64 * GB),
    'v2 ancestor': (
        '0::/job/step:0\n',
        {'job/step:0/memory.max': 8 * GB, 'job/memory.max': 3 * GB, 'other/memory.max': GB},
        3 * GB,
    ),
    'v1 without a limit': (V1_CGROUPS, {'memory/memory.limit_in_bytes': V1_UNLIMITED}, 64 * GB),
    'v1 container': (V1_CGROUPS, {'memory/memory.limit_in_bytes': 4 * GB}, 4 * GB),
    'v1 host': (
        V1_CGROUPS,
        {
            'memory/memory.limit_in_bytes': V1_UNLIMITED,
            'memory/docker/abc/memory.limit_in_bytes': 5 * GB,
            'memory/other/memory.limit_in_bytes': GB,
        },
        5 * GB,
    ),
}


@pytest.mark.parametrize(('cgroups', 'limits', 'expected'), CASES.values(), ids=CASES)
def test_the_lowest_limit_applies(cgroups, limits, expected, tmp_path, monkeypatch):
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'{limit}\n')
    if cgroups is not None:
        (tmp_path / 'cgroup').write_text(cgroups)
    monkeypatch.setattr(psutil, 'virtual_memory', lambda: SimpleNamespace(total=64 * GB))
    monkeypatch.setattr(memory, '_PROCESS_CGROUPS', tmp_path / 'cgroup')
    monkeypatch.setattr(memory, '_CGROUP_ROOT', tmp_path)
    uncached = memory._find_cgroup_limit_files.__wrapped__
    monkeypatch.setattr(memory, '_find_cgroup_limit_files', uncached)

    memory.check_memory(expected, 'A table', 'Use fewer rows')
    with pytest.raises(MemoryError, match=f'A table.*limited to {expected // GB}.0 GB.*fewer rows'):
        memory.check_memory(expected + 1, 'A table', 'Use fewer rows')
