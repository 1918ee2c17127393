from pathlib import Path


def check_page(page):
    assert all(Path(name).exists() for name in ('overview.png', 'club.pdf', 'panels.pdf'))
    assert [text.get_text() for text in page.left.get_legend().get_texts()] == ['Mr. Hi', 'Officer']
    assert page.right.collections[0].colorbar.vmax == 17
