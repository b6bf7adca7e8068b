"""Cells that come with a type, spelt as a clean CSV would have them."""

import json
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np


def spelt(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating | Decimal):
        text = str(value).removesuffix(".0")
        if text[-4:-3] == "." and "e" not in text.lower():
            return f"{text}0"  # or the point could be taken for a mark of thousands
        return "" if text == "nan" else text
    if value is None:
        return ""
    if isinstance(value, date | time):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, timedelta):
        return spelt(value.total_seconds())
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
