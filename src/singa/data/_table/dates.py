"""Dates as people and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, None)
}
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d{1,9})?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<offset>z|utc|[-+]\d\d(?::?\d\d)?)?)?"
)
_FORMS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}},? )?{form}{_TIME}", re.ASCII)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        rf"{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[- ]{_DAY},?[- ]{_YEAR}",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # 1.2.10 is more likely a version
        rf"(?P<day>\d\d?)(?P<either>[-/])(?P<month>\d\d?)(?P=either){_YEAR}",
    )
]
_SERIAL = re.compile(r"[1-6][0-9]{4}(?:[.,][0-9]{1,20})?")  # 1927 to 2091
_COMPACT = re.compile(r"(?:19|20)[0-9]{6}")
_SERIAL_ZERO = datetime(1899, 12, 30)
_TIME_ALONE = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d{1,9})?))? ?([ap]m)?", re.ASCII)
_MONTH_ALONE = re.compile(r"(?:19|20)\d\d-\d\d|[a-z]{3,9}\.?[- ]\d{4}", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_NAME_WORDS = {"date", "dates", "datetime", "timestamp", "birthdate", "dob", "datum", "fecha"}


def is_named_for_dates(name: str) -> bool:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if words[-2:] == ["to", "date"]:  # a running total
        return False
    return bool(_NAME_WORDS & {*words}) or name.lower().endswith(("ed_at", "ed_on"))


def with_a_day(text: str) -> str:
    """A month such as 2024-01 or Jan 2024 as its first day; any other text as it is."""
    if not _MONTH_ALONE.fullmatch(text.lower()):
        return text
    return f"{text}-01" if text[0].isdigit() else f"1 {text}"


def days_of(iso: str) -> float:
    """The days from 1970 to a date in ISO's spelling."""
    return (datetime.fromisoformat(iso).replace(tzinfo=None) - _EPOCH) / timedelta(days=1)


def time_of_day(text: str) -> float | None:
    """The share of a day that has passed at 18:30 or 6:30 pm."""
    if not (found := _TIME_ALONE.fullmatch(text.lower())):
        return None
    hour, minute, second, half = int(found[1]), int(found[2]), float(found[3] or 0), found[4]
    if hour > (12 if half else 23):
        return None
    hour = hour % 12 + 12 * (half == "pm") if half else hour
    return (hour * 3600 + minute * 60 + second) / (24 * 3600)


def written_date(text: str) -> tuple[str, str]:
    """The date in ISO's spelling if the day comes before the month, and if after; else ""."""
    for form in _FORMS:
        if found := form.fullmatch(text.lower()):
            parts = found.groupdict()
            day, month = parts["day"], parts["month"]
            first = _spelled(parts, day, month)
            return first, _spelled(parts, month, day) if "either" in parts else first
    return "", ""


def numbered_date(text: str) -> str:
    """The date that 20240131 or a spreadsheet's serial number stands for, or ""."""
    if _SERIAL.fullmatch(text):
        seconds = round(float(text.replace(",", ".")) * 24 * 3600)
        return _iso(_SERIAL_ZERO + timedelta(seconds=seconds))
    if _COMPACT.fullmatch(text):
        with suppress(ValueError):
            return _iso(datetime.fromisoformat(text))
    return ""


def _spelled(parts: dict[str, str], day: str, month: str) -> str:
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:  # as `strptime` has it
        year += 2000 if year < 69 else 1900
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    offset = "+00" if parts["offset"] in ("z", "utc") else parts["offset"] or ""
    try:
        date = f"{year:04}-{_MONTHS.get(month) or int(month):02}-{int(day):02}"
        return _iso(datetime.fromisoformat(f"{date}T{hour:02}{parts['rest'] or ''}{offset}"))
    except (OverflowError, ValueError):
        return ""


def _iso(moment: datetime) -> str:
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.isoformat(" ").removesuffix(" 00:00:00")
