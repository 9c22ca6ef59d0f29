from random import Random

from nestor.resources.free import CUT_UPDATES, Claim, Free
from nestor.resources.index import GraphIndex
from support.scheduling import tree


def test_an_amended_cut_is_the_cut_found_anew():
    random, index = Random(0), GraphIndex(tree(leaves=6, uplink=10))
    routes, frees = index.io_routes("pfs"), [Free(index)]
    for _ in range(300):
        free = random.choice(frees)
        for _ in range(random.choice([0, 1, 3, 2 * CUT_UPDATES])):
            account = random.choice(list(routes.shared))
            free.take(Claim(0, (), (), [(account, free.amounts[account] - random.randrange(11))]))
        if random.random() < 0.05:
            frees.append(free.copy())
        least = random.choice([2, 7])
        full = (nodes for key, nodes in routes.shared.items() if free.amounts[key] < least)
        assert free.cut_off(routes, least) == sum(full)
