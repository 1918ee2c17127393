import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / 'docs' / 'hierarchies.md'


def create_files():
    Path('taxonomy.csv').write_text(re.search(r'name,parent\n[^`]*', PAGE.read_text())[0])


def check_page(page):
    assert page.emb.mean_average_precision == 1 and page.table.loc['dog', 'depth'] == 3
    assert page.larger.points[:9].equal(page.emb.points) and Path('taxonomy.png').exists()
