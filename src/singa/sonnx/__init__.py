"""ONNX: importing models to run and train them, and exporting them."""

from singa._core.extras import install

try:
    from onnx import load, save
except ModuleNotFoundError as error:
    raise ImportError(f"ONNX needs an extra. {install('onnx')}") from error

from singa.sonnx._backend import SingaBackend, SingaRep, SONNXModel
from singa.sonnx._exporting.models import export, export_model, to_onnx
from singa.sonnx._exporting.quantizing import quantize
from singa.sonnx._refusals import UnsupportedError

__all__ = [
    "Backend",
    "SONNXModel",
    "SingaBackend",
    "SingaRep",
    "UnsupportedError",
    "export",
    "export_model",
    "load",
    "prepare",
    "quantize",
    "run_node",
    "save",
    "to_onnx",
    "to_onnx_model",
]

Backend = SingaBackend
prepare = SingaBackend.prepare
run_node = SingaBackend.run_node
to_onnx_model = to_onnx
