from nestor.broker.core.fan_out.pace import MAX_PERIOD_SECONDS, Pace


def reports_in(seconds, rate):
    pace, now, reports = Pace(0), 0, 0
    while now < seconds:
        period = pace.period
        now, reports = now + period, reports + 1
        pace.measure(now, round(rate * period), has_slowed=False)
    return pace, reports


def test_a_child_with_short_elements_soon_reports_seldom():
    pace, reports = reports_in(30, rate=400)
    assert (reports, pace.period, pace.spare) == (9, MAX_PERIOD_SECONDS, 4000)
    assert pace.least_chunk == 100


def test_one_with_longer_elements_stays_wary_and_takes_any_chunk():
    pace, reports = reports_in(30, rate=4)
    assert reports == 20
    assert pace.period < MAX_PERIOD_SECONDS
    assert pace.least_chunk == 0


def test_waiting_for_the_first_result_does_not_lower_the_rate_for_long():
    pace = Pace(0)
    pace.measure(5, 0, has_slowed=False)
    pace.measure(5.125, 50, has_slowed=False)
    assert pace.rate == 400


def test_after_a_slowdown_it_wants_none_spare():
    pace, _ = reports_in(30, rate=400)
    pace.measure(40, 100, has_slowed=True)
    assert (pace.spare, pace.least_chunk) == (0, 0)
