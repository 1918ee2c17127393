import numpy as np
import pytest

import torch_geometric_wpm as wpm


def _generate_purchases(group_count=4, user_count=15, item_count=12, degree=7):
    """Groups of users who buy only from their own group of items. Names start with the group."""
    rng = np.random.default_rng(0)
    return [
        (f'{group}-user{user}', f'{group}-item{item}')
        for group in range(group_count)
        for user in range(user_count)
        for item in rng.choice(item_count, degree, replace=False)
    ]


@pytest.fixture(scope='session')
def generate_purchases():
    return _generate_purchases


@pytest.fixture(scope='session')
def purchases():
    return _generate_purchases()


@pytest.fixture(scope='session')
def recommender(purchases):
    return wpm.fit_recommender(purchases, effort=0.5, regularization=1)
