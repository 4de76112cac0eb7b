"""Windows that follow a time zone, and spans of panes."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import streameval as se

# Changes at 02:00, at midnight and by half an hour, and an offset of 45 minutes.
ZONES = ["Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"]
TIMES = pd.date_range("2023-12-20", "2025-01-10", freq="29min", tz="UTC")


def filled(times, size, zone=None, keep=None, **named):
    windowed = se.Windowed(se.LogLoss(), size, keep, timezone=zone, **named)
    windowed.update(np.ones(len(times)), np.full(len(times), 0.5), time=times)
    return windowed


def counts(windowed):
    return {start.date(): result["count"] for start, _, result in windowed.history()}


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(("size", "period"), [("1d", "D"), ("1w", "W"), ("1mo", "M"), ("3mo", "Q")])
def test_local_days_weeks_and_months_hold_the_rows_that_pandas_gives_them(zone, size, period):
    expected = TIMES.tz_convert(zone).tz_localize(None).to_period(period).value_counts()
    windowed = se.from_bytes(filled(TIMES, size, zone).to_bytes())
    assert counts(windowed) == {span.start_time.date(): count for span, count in expected.items()}
    assert all(
        ((start <= TIMES) & (end > TIMES)).sum() == report["count"]
        for start, end, report in windowed.history()
    )


def test_single_events_fall_in_the_panes_that_a_batch_does():
    times = pd.date_range("2024-10-26", "2024-10-29", freq="17min", tz="UTC")
    windowed = se.Windowed(se.LogLoss(), "1d", None, timezone="Europe/Berlin")
    for time in times:
        windowed.update(1, 0.5, time=time.timestamp())
    assert counts(windowed) == counts(filled(times, "1d", "Europe/Berlin"))


def test_a_day_may_have_23_or_25_hours_and_an_hour_always_has_one():
    def lengths(size):
        windows = filled(TIMES, size, "Europe/Berlin").history()
        return {(end - start) / timedelta(hours=1) for start, end, _ in windows}

    assert (lengths("1d"), lengths("1h")) == ({23, 24, 25}, {1})


def test_between_merges_whole_panes_and_refuses_to_cut_one():
    windowed, local = filled(TIMES, "1d", "Europe/Berlin"), TIMES.tz_convert("Europe/Berlin")
    assert windowed.between("2024-03-01", "2024-04-01").compute()["count"] == sum(
        (local.year == 2024) & (local.month == 3)
    )
    assert windowed.between(None, None).compute()["count"] == len(TIMES)
    for start, end, message in [
        ("2024-03-01T00:00Z", None, "inside the pane from 2024-03-01"),
        ("2024-03-02", "2024-03-01", "before"),
    ]:
        with pytest.raises(se.InputError, match=message):
            windowed.between(start, end)
    with pytest.raises(se.InputError, match="evicted"):
        filled(TIMES, "1d", "UTC", keep="1mo").between("2024-03-01", None)


def test_a_zone_is_a_setting_like_any_other():
    with pytest.raises(se.InputError, match="need a time zone"):
        se.Windowed(se.LogLoss(), "1mo", None)
    with pytest.raises(se.InputError, match="timezone is 'Berlin'"):
        se.Windowed(se.LogLoss(), "1d", None, timezone="Berlin")
    with pytest.raises(se.MergeError, match="timezone"):
        filled(TIMES[:1], "1d", "UTC").merge(filled(TIMES[:1], "1d"))
