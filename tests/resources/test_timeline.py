from math import inf
from random import Random

from nestor.protocol.shape import Shape
from nestor.resources.draft import first_fit
from nestor.resources.holding import Holding
from nestor.resources.ledger import Ledger
from nestor.resources.timeline import Timeline
from support.scheduling import flat, tree


def start(ledger, shape, ends_at):
    need, holding = ledger.need(shape), Holding()
    if claim := first_fit(need, ledger.free):
        ledger.open(holding, claim, need, ends_at)


def test_reservations_hold_for_pools_and_edges():
    for asks in {"pools": (("licence", 2),)}, {"io": (("", 60),)}:
        ledger = Ledger(tree(leaves=1, uplink=100, licence=3))
        need, timeline = ledger.need(Shape(**asks)), Timeline(ledger)
        start(ledger, need.shape, 10)
        assert [timeline.reserve(need, 5) for _ in range(3)] == [10, 15, 20]
        assert timeline.place_now(ledger.need(Shape(6)), 100, first_fit)


def test_a_job_goes_into_the_first_gap_that_is_long_enough():
    ledger = Ledger(flat(nodes=2, cores=2))
    timeline = Timeline(ledger)
    start(ledger, Shape(2), 10)
    assert timeline.reserve(ledger.need(Shape(4)), 10) == 10
    one_node = ledger.need(Shape(nodes=1, exclusive=True))
    assert [timeline.reserve(one_node, seconds) for seconds in (11, 10, 10)] == [20, 0, 20]


def test_projections_stay_true_however_holdings_change():
    random, graph = Random(0), tree(leaves=3, uplink=100, gpus=1)
    shapes = [Shape(3), Shape(2, 2), Shape(gpus_per_task=0.5), Shape(2, io=(("", 70),))]
    heads = [Shape(3, 3, exclusive=True), Shape(5, gpus_per_task=1), Shape(3, io=(("", 240),))]
    ledger, answers = Ledger(graph), set()
    for _ in range(300):
        ends_at = random.choice([inf, *range(1, 20)])
        start(ledger, random.choice(shapes), ends_at)
        holding = random.choice(list(ledger.holdings))
        match random.randrange(5):
            case 0 | 1 if len(ledger.holdings) > 1:
                ledger.close(holding)
            case 2:
                ledger.retime(holding, ends_at)
            case 3:
                allocation = holding.allocation
                ledger.resize(holding, allocation.on(allocation.nodes[:1]))
        fresh, head = Ledger(graph), random.choice(heads)
        for each in ledger.holdings:
            fresh.adopt(Holding(), each.allocation, each.ends_at)
        answer = Timeline(ledger).reserve(ledger.need(head), 5)
        assert answer == Timeline(fresh).reserve(fresh.need(head), 5)
        answers.add(answer)
    assert len(answers) > 10
