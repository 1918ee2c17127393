from pathlib import Path

import pytest


def check_page(page):
    assert page.emb.effective_curvature.item() ** -0.5 == pytest.approx(6371, rel=0.01)
    assert page.table.index.tolist() == page.cities
    assert page.wpm.Embedding.load('cities.wpm').distortion < 0.002 and Path('cities.png').exists()
