"""The flags of the 2.0 API, and the messages that describe a parameter."""

from typing import Any

from singa.proto._messages import messages_of

__all__ = [
    "ConstraintConf",
    "FillerConf",
    "ParamSpec",
    "PoolingConf",
    "RegularizerConf",
    "kEval",
    "kTrain",
]

kTrain = 4
kEval = 8


class PoolingConf:
    """The kinds of pooling."""

    MAX = 0
    AVE = 1


ConstraintConf: Any
FillerConf: Any
ParamSpec: Any
RegularizerConf: Any

__getattr__ = messages_of(__name__)
