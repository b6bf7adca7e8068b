"""`Model`: a layer that trains, compiles its steps, and saves its states."""

from singa.model._model import Model

__all__ = ["Model"]
