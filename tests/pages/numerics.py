import math
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

TEXT = (Path(__file__).parents[2] / 'docs' / 'numerics.md').read_text()


def check_error_table(page):
    rows = re.findall(r'^\| (\d+) \| (.+) \| (.+) \|$', TEXT, re.MULTILINE)
    assert len(rows) == 6
    for radius, *cells in rows:
        for dtype, cell in zip((torch.float32, torch.float64), cells, strict=True):
            error = page.compute_distance_error(int(radius), dtype)
            expected = 1 if cell == 'out of range' else float(cell)
            assert expected / 3 < error < expected * 3, (radius, dtype, error)


def check_page(page):
    plane, origin = page.plane, torch.zeros(2)
    assert page.radius.tolist() == pytest.approx([2, 10, 13.86], abs=0.01)
    farthest = plane.expmap0(torch.tensor([100.0, 0.0], dtype=torch.float64))
    assert plane.dist(farthest, origin.double()).item() == pytest.approx(34, abs=0.01)
    check_error_table(page)
    assert page.wrapped_radius.tolist() == pytest.approx([3, 2 * math.pi - 4, 0], abs=1e-4)
    assert page.hyperbolic.norm(dim=1).max().item() == pytest.approx(37.5, abs=0.01)
    assert page.spherical.norm(dim=1).max().item() == pytest.approx(11.25, abs=0.01)
    assert_close(page.out, page.conv(page.x, page.data.edge_index), atol=0.02, rtol=0)
    for radius, dtype in (7, torch.bfloat16), (10, torch.float16):
        point = plane.expmap0(torch.tensor([radius / 2, 0.0]))
        assert plane.check_point_on_manifold(point)
        assert not plane.check_point_on_manifold(point.to(dtype))
