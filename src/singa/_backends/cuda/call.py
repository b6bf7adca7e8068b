"""`LibraryCall`, the step that cuBLAS and cuDNN run as."""

from collections.abc import Callable
from typing import NamedTuple

from singa._ops.base import Values


class LibraryCall(NamedTuple):
    """`function(stream, *addresses)`, with the address of each of `values`."""

    function: Callable[..., None]
    values: Values
