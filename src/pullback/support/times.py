"""What `datetime` does in C, in terms of whole microseconds. Static code inlines these, and holds only that number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

TIMES = (date, datetime, timedelta)
SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
# The days from the first of March of the year 0 to the day before the first date; and those in 400 years.
_FROM_MARCH, _ERA = 305, 146_097
# A longer span is left to Python, so that sums stay within the integers of a kernel.
_LONGEST = 2**60


def microseconds(time: Any) -> int:
    """In a `timedelta`; or from the day before the year 1 to a `date`, or to a `datetime` that has no time zone."""
    if type(time) is timedelta:
        return time // timedelta(microseconds=1)
    if type(time) is date:
        return time.toordinal() * DAY
    if time.tzinfo is not None:
        raise ValueError("a datetime has a time zone")
    return int((time - datetime.min) // timedelta(microseconds=1)) + DAY


def from_microseconds(cls: type, count: int) -> Any:
    span = timedelta(microseconds=count)
    return span if cls is timedelta else (date.min if cls is date else datetime.min) + (span - timedelta(1))


def _checked(cls: type, count: int) -> Any:
    if not (-_LONGEST < count < _LONGEST if cls is timedelta else DAY <= count < 3_652_060 * DAY):
        raise OverflowError
    return from_microseconds(cls, count)


def _days_before(year: int, month: int) -> int:
    """Years start in March here, so that a leap day comes last."""
    years, months = year - (month < 3), (month + 9) % 12
    return years * 365 + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 - _FROM_MARCH - 1


def _calendar(time: Any) -> tuple[int, int, int]:
    eras, days = divmod(toordinal(time) + _FROM_MARCH, _ERA)
    years = (days - days // 1460 + days // 36_524 - days // (_ERA - 1)) // 365
    days -= years * 365 + years // 4 - years // 100
    months = (5 * days + 2) // 153
    return eras * 400 + years + (months > 9), (months + 2) % 12 + 1, days - (153 * months + 2) // 5 + 1


def new_date(year: int, month: int, day: int) -> Any:
    year, month, day = operator.index(year), operator.index(month), operator.index(day)
    ordinal = _days_before(year, month) + day
    if not (1 <= month <= 12 and day >= 1 and ordinal <= _days_before(year + month // 12, month % 12 + 1)):
        raise ValueError
    return _checked(date, ordinal * DAY)


def new_datetime(
    year: int, month: int, day: int, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0
) -> Any:
    count = 0
    for part, end in ((hour, 24), (minute, 60), (second, 60), (microsecond, SECOND)):
        if not 0 <= operator.index(part) < end:
            raise ValueError
        count = count * end + operator.index(part)
    return from_microseconds(datetime, microseconds(new_date(year, month, day)) + count)


def new_timedelta(days: int = 0, seconds: int = 0, **others: int) -> Any:
    """Of Python's integers alone, since `timedelta` rounds floats in a way of its own."""
    count, units = 0, dict(weeks=7 * DAY, days=DAY, hours=HOUR, minutes=MINUTE, seconds=SECOND, microseconds=1)
    for name, amount in {"days": days, "seconds": seconds, **others}.items():
        if type(amount) is not int:
            raise TypeError
        count += amount * units[name]
    return _checked(timedelta, count)


def call_method(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return body(*args, **kwargs)


def toordinal(time: Any) -> int:
    return microseconds(time) // DAY


def _replace(time: Any, /, **changes: int) -> Any:
    fields = dict(zip(("year", "month", "day"), _calendar(time), strict=True))
    if type(time) is datetime:
        fields.update(hour=time.hour, minute=time.minute, second=time.second, microsecond=time.microsecond)
    return type(time)(**(fields | changes))


def add(a: Any, b: Any) -> Any:
    if type(b) is not timedelta and type(a) is timedelta:
        a, b = b, a
    if type(b) is not timedelta or type(a) not in TIMES:
        raise TypeError
    return _checked(type(a), microseconds(a) + (b.days * DAY if type(a) is date else microseconds(b)))


def sub(a: Any, b: Any) -> Any:
    if type(a) is type(b):
        return _checked(timedelta, microseconds(a) - microseconds(b))
    if type(b) is not timedelta or type(a) not in TIMES:
        raise TypeError
    return _checked(type(a), microseconds(a) - (b.days * DAY if type(a) is date else microseconds(b)))


def mul(a: Any, b: Any) -> Any:
    span, times = (a, b) if type(a) is timedelta else (b, a)
    if type(span) is not timedelta or type(times) is not int:
        raise TypeError
    return _checked(timedelta, microseconds(span) * times)


def of_spans(function: Callable[..., Any], *spans: Any) -> Any:
    for span in spans:
        if type(span) is not timedelta:
            raise TypeError
    found = function(*[microseconds(span) for span in spans])
    return found if function in (operator.truediv, operator.floordiv) else _checked(timedelta, found)


_OF_DATES: dict[str, Callable[..., Any]] = {
    "year": lambda time: _calendar(time)[0],
    "month": lambda time: _calendar(time)[1],
    "day": lambda time: _calendar(time)[2],
    "toordinal": toordinal,
    "weekday": lambda time: (toordinal(time) + 6) % 7,
    "isoweekday": lambda time: (toordinal(time) + 6) % 7 + 1,
    "replace": _replace,
}
# The attributes and methods of each class, as functions of the time.
MEMBERS: dict[type, dict[str, Callable[..., Any]]] = {
    date: _OF_DATES,
    datetime: {
        **_OF_DATES,
        "hour": lambda time: microseconds(time) % DAY // HOUR,
        "minute": lambda time: microseconds(time) % HOUR // MINUTE,
        "second": lambda time: microseconds(time) % MINUTE // SECOND,
        "microsecond": lambda time: microseconds(time) % SECOND,
        "date": lambda time: from_microseconds(date, toordinal(time) * DAY),
    },
    timedelta: {
        "days": lambda span: microseconds(span) // DAY,
        "seconds": lambda span: microseconds(span) % DAY // SECOND,
        "microseconds": lambda span: microseconds(span) % SECOND,
        "total_seconds": lambda span: microseconds(span) / SECOND,
    },
}
