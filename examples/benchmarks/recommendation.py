"""Times HyperML on MovieLens-1M against the same model composed from geoopt's calls."""

import argparse
import itertools

import torch
from timing import measure_min_time
from torch_peers import GeooptHyperML, GeooptSpace

import torch_geometric_wpm as wpm


def measure_epoch_time(model, interactions, steps):
    """The seconds per epoch, extrapolated from the first `steps` steps unless that is `None`."""
    model.set_graph(interactions)
    loader = model.loader(*interactions)
    optimizer = torch.optim.Adam(model.param_groups(), fused=True)

    def run_steps(steps):
        for user, item in itertools.islice(loader, steps):
            optimizer.zero_grad()
            model.loss(user, item).backward()
            optimizer.step()

    run_steps(2)  # Loads the kernels, and runs the gate.
    seconds = measure_min_time(lambda: run_steps(steps), repeats=1 if steps else 2, warm_up=False)
    return seconds * len(loader) / min(steps or len(loader), len(loader))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', default='data')
    parser.add_argument('--data', default='ml-1m', choices=['ml-1m', 'ml-100k'])
    parser.add_argument('--space', default='(H16)^4')
    parser.add_argument('--peer-steps', type=int, default=2, help="geoopt's timed softmax steps")
    args = parser.parse_args()
    split = wpm.datasets.load_movielens(args.root, args.data)
    sizes = split.num_users, split.num_items

    print(f'An epoch of {args.data} in {args.space}, {torch.get_num_threads()} threads')
    for objective, steps in ('pull_push', 3 * args.peer_steps), ('softmax', args.peer_steps):
        model = wpm.nn.HyperML(*sizes, args.space, objective=objective)
        peer = GeooptHyperML(*sizes, GeooptSpace(args.space), objective=objective)
        our_seconds = measure_epoch_time(model, split.train, None)
        peer_seconds = measure_epoch_time(peer, split.train, steps)
        ratio = peer_seconds / our_seconds
        print(f'  {objective:10}{our_seconds:7.2f} s, geoopt {peer_seconds:7.1f} s {ratio:6.1f}x')
    seconds = measure_min_time(model.eval().recommend, 3)
    print(f'Top 10 of all {split.num_users} users: {seconds:.3f} s')


if __name__ == '__main__':
    main()
