import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway_proxy.config import format_duration, format_size, parse_duration, parse_size

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30s", 30),
        ("2 min", 120),
        ("2\u00a0Minutes", 120),
        ("1h30m", 5400),
        ("1 hour, 30 mins", 5400),
        ("1 hour and 30 minutes", 5400),
        ("1.5 hours", 5400),
        ("90", 90),
        (".5", 0.5),
        ("250ms", 0.25),
        ("1w 1d", 691_200),
    ],
)
def test_durations_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [("10MB", 10**7), ("10 mb", 10**7), ("512 KiB", 2**19), ("1.5kB", 1500), ("1Gi", 2**30), ("4_096", 4096)],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("parse", "text", "fix"),
    [
        (parse_duration, "1:30", "1h30m or 1m30s"),
        (parse_duration, "1h30", "no unit"),
        (parse_duration, "1M", "minutes or months"),
        (parse_duration, "2 months", "write days"),
        (parse_duration, "1,500s", "1.5 or 1500"),
        (parse_duration, "1m 1min", "twice"),
        (parse_duration, "-5s", "more than zero"),
        (parse_duration, "inf", "such as 30s"),
        (parse_size, "10M", "MB .* or MiB"),
        (parse_size, "10Mb", "bits"),
        (parse_size, "1.024", "whole"),
        (parse_size, "10s", "such as 10MB"),
    ],
)
def test_ambiguous_amounts_are_refused_with_the_fix(parse, text, fix):
    with pytest.raises(ValueError, match=fix):
        parse(text)


@quick
@given(st.integers(0, 10**12))
def test_what_is_printed_reads_back_the_same(amount):
    assert parse_duration(format_duration(amount / 1000)) == amount / 1000
    assert parse_size(format_size(amount)) == amount


@quick
@given(st.text() | st.text("0123456789.,:_- smhdMKiB"), st.sampled_from([parse_duration, parse_size]))
def test_any_text_gives_an_amount_or_a_value_error(text, parse):
    try:
        amount = parse(text)
    except ValueError:
        return
    assert 0 <= amount < math.inf
