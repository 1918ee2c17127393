"""Recommends items from a table with one user and one item in each row.

python examples/recommendation.py purchases.csv --user ann --save shop.wpm
"""

import argparse

import torch_geometric_wpm as wpm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument('train', help='the interactions')
parser.add_argument('--test', help='interactions to evaluate on')
parser.add_argument('--user', nargs='+', help='the users to recommend to (default: the first five)')
parser.add_argument('--save', help='a file for Recommender.load')
args = parser.parse_args()

rec = wpm.fit_recommender(args.train)
print(rec)
if args.save:
    rec.save(args.save)
if args.test:
    print(rec.evaluate(args.test))
for user in args.user or rec.users[:5]:
    print(f'{user}:', ', '.join(item for item, _ in rec.recommend(user, k=5)))
