from pathlib import Path

import torch


def create_files():
    """Everyone buys all but one item of one basket, and the remaining item later."""
    baskets = ['tea', 'milk', 'sugar', 'jam', 'honey'], ['nails', 'glue', 'saw', 'tape', 'paint']
    earlier, later = ['user,item'], ['user,item', 'newcomer,tea']
    for index, user in enumerate(['ann', *(f'user{number}' for number in range(19))]):
        for position, item in enumerate(baskets[index % 2]):
            (later if position == index % 5 else earlier).append(f'{user},{item}')
    Path('purchases.csv').write_text('\n'.join(earlier))
    Path('later_purchases.csv').write_text('\n'.join(later))


def check_page(page):
    assert page.rec.recommend('ann')[0][0] == 'tea'
    assert page.loaded.recommend('ann') == page.rec.recommend('ann')
    assert page.score == (1, 1, 20, 1, 0)

    user, item = page.split.train
    recommended = page.model.recommend(k=10)
    assert recommended.shape == (30, 10) and (recommended[user] != item[:, None]).all()
    # A random ranking would put 5% of the training items among the best 10 of 200.
    top_items = page.model.score_items(torch.arange(30)).topk(10).indices
    assert (top_items[user] == item[:, None]).any(1).float().mean() > 0.25
