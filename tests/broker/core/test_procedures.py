"""Timers and procedures, on which all that the core does in several steps is built."""

import pytest

from nestor.broker.core.model.procedures import Procedures, Wait
from nestor.broker.core.model.timers import Timers
from nestor.protocol.errors import StorageError


def test_timers_run_in_order_unless_cancelled():
    timers, ran = Timers(), []
    made = [
        timers.at(moment, lambda n=n: ran.append(n)) for n, moment in enumerate([2, 1, 2, 2, 3])
    ]
    timers.cancel(made[2])
    timers.run(2)
    timers.cancel(made[0])  # too late, and harmless
    assert (ran, len(timers), timers.next_moment) == ([1, 0, 3], 1, 3)


def test_cancelled_timers_take_no_room():
    timers = Timers()
    for number in range(10_000):
        timers.cancel(timers.turn_at(1e9 + number))
    assert len(timers._heap) < 100


@pytest.fixture
def timers():
    return Timers()


@pytest.fixture
def procedures(timers):
    return Procedures(timers)


def noting(log, *waits):
    try:
        for wait in waits:
            log.append((yield wait))
    except StorageError as error:
        log.append(str(error))
    except GeneratorExit:
        log.append("abandoned")
        raise


def test_a_procedure_goes_on_at_a_condition_a_key_a_deadline_or_an_error(procedures, timers):
    log, flag = [], []
    waits = Wait(lambda: flag, deadline=5), Wait(key="a"), Wait(key="b", deadline=9), Wait(key="c")
    procedures.start(noting(log, *waits))
    procedures.check_conditions()
    assert log == []
    flag.append(True)
    procedures.check_conditions()
    assert len(timers) == 0
    procedures.wake("a", "answer")
    timers.run(9)
    procedures.wake("b", "too late")
    procedures.wake("c", error=StorageError("full"))
    assert log == [None, "answer", None, "full"]


def test_an_abandoned_procedure_still_gets_the_result_of_its_write(procedures):
    log = []
    procedure = procedures.start(noting(log, Wait(key=1, may_be_abandoned=False), Wait(key=2)))
    procedures.abandon(procedure)
    assert log == []
    procedures.wake(1, "stored")
    assert log == ["stored", "abandoned"]
