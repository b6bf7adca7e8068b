"""The 2.0 API's flag for training or evaluation."""

from singa.proto.model_pb2 import kEval, kTrain


def is_training(flag: int) -> bool:
    """The meaning of a flag, which is not its truth: `kEval` is true."""
    if flag not in (True, False, kTrain, kEval):
        raise ValueError(f"A flag is True or kTrain, or False or kEval, not {flag!r}.")
    return flag in (True, kTrain)
