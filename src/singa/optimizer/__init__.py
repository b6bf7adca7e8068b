"""The optimizers of SINGA 2.0, which update one named parameter at a time. 5.1's are in `opt`."""

from singa.optimizer._optimizer import Optimizer
from singa.optimizer._optimizers import SGD, AdaGrad, Adam, Nesterov, RMSProp
from singa.optimizer._penalties import Constraint, L2Constraint, L2Regularizer, Regularizer

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "Constraint",
    "L2Constraint",
    "L2Regularizer",
    "Nesterov",
    "Optimizer",
    "RMSProp",
    "Regularizer",
]
