"""The operators that can be imported, a family to a file."""

from singa.sonnx._operators import (
    attention,
    control,
    detection,
    elementwise,
    indexing,
    losses,
    normalization,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
    windows,
)
from singa.sonnx._operators.table import OPERATORS, Entry

__all__ = ["FAMILIES", "OPERATORS", "Entry"]

FAMILIES = {
    "Element-wise": elementwise,
    "Shapes": shapes,
    "Indexing": indexing,
    "Reductions": reductions,
    "Products": products,
    "Convolution and pooling": windows,
    "Resizing": resizing,
    "Sampling": sampling,
    "Normalisation": normalization,
    "Attention": attention,
    "Recurrent": recurrent,
    "Losses": losses,
    "Detection": detection,
    "Signals": signals,
    "Random": random,
    "Quantized": quantized,
    "Control flow": control,
    "Sequences and optionals": sequences,
}
