"""`Model`: a layer that trains, replays its steps as graphs, and saves its states."""

from singa.model._model import Model

__all__ = ["Model"]
