"""`fit`, `evaluate` and `predict`: whole loops over data, for any model."""


class Fitting:
    """The part of `Model` that loops over data."""
