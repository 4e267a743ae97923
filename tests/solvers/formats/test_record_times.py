"""Clock times and dates in dosing records."""

import pytest

import sensemble
from sensemble_solvers.formats.records import read_study
from sensemble_solvers.spec.sources import Records


def study(**columns):
    return read_study(Records(rows=columns), ["y"])


@pytest.mark.parametrize(
    ("header", "dates", "days"),
    [
        ("DATE", ["12/31/99", "1/1/00", "3-1-2000"], [1, 61]),
        ("DAT1", ["31.12.2022", "1.1.2023", "1.3.2023"], [1, 60]),
        ("DAT2", ["86-10-1", "86-10-2", "86-11-1"], [1, 31]),
        ("DAT3", ["2024/28/2", "2024/29/2", "2024/1/3"], [1, 2]),
        ("date", ["2024-01-02", "2024-01-03", "2024-02-01 00:00:00"], [1, 30]),
        ("DATE", ["10-12", "10-14", "11-1"], [2, 20]),
        ("DATE", [-1, 0, 7], [1, 8]),
    ],
)
def test_dates_give_hours_since_the_first_row(header, dates, days):
    found = study(TIME=["9:15", "8:30:36", 14.75], **{header: dates})
    assert found.times == pytest.approx([0, 24 * days[0] - 0.74, 24 * days[1] + 5.5])
    assert not found.warnings


def test_each_subject_and_each_reset_counts_from_0():
    times = ["8:00", "2:00", "10:30", "7:00", "7:45", "26:00"]
    found = study(ID=[1, 2, 1, 1, 1, 2], TIME=times, EVID=[0, 0, 0, 3, 0, 0], II=["1:30"] * 6)
    assert found.times.tolist() == [0, 0, 2.5, 0, 0.75, 24]
    assert found.events.interval[0] == 1.5


def test_a_time_with_its_date():
    assert study(TIME=["2024-02-28 23:00", "2024-03-01T01:30:00"]).times.tolist() == [0, 26.5]


@pytest.mark.parametrize(
    ("dates", "words"),
    [(["1/2/24", "1/3/24"], "could also be day/month/year"), (["2/27", "3/1"], "has 28 days")],
)
def test_dates_that_can_be_read_in_two_ways(dates, words):
    (warning,) = study(TIME=[0, 0], DATE=dates).warnings
    assert words in warning


@pytest.mark.parametrize(
    ("times", "count"), [([0, 25, 49], 1), ([0, 1, 2], 1), ([830, 1430, 900], 1), ([8, 14.5, 9], 0)]
)
def test_a_time_beside_dates_that_may_be_no_time_of_day(times, count):
    found = study(TIME=times, DATE=["2024-03-01", "2024-04-02", "2024-05-03"])
    assert ["hours into the day" in text for text in found.warnings] == [True] * count


@pytest.mark.parametrize(
    ("dates", "words"),
    [
        (["1/2/24", "13/2/24"], "row 2: DATE is '13/2/24'.* DAT1 for day/month/year"),
        (["12/31", "1/1"], "row 2: TIME goes back.* give the years"),
        (["1/2/24", "1/3"], "Write them alike"),
        ([20240131, 20240201], "row 1: DATE is 20240131"),
    ],
)
def test_dates_that_are_refused(dates, words):
    with pytest.raises(sensemble.JobError, match=words):
        study(TIME=[0, 0], DATE=dates)
