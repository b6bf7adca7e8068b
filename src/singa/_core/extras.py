"""How to get an optional part."""


def install(extra: str) -> str:
    """The remedy for a missing extra. Double quotes are the ones that every shell understands."""
    return f'In a clone of Lionet, run `pip install ".[{extra}]"`.'
