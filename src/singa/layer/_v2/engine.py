"""`layer.engine`, which picks a convention where SINGA's engines disagree."""

from importlib import import_module

_ENGINES = ("cudnn", "singacpp", "singacuda", "singacl")
_TYPES = (
    *("activation", "batchnorm", "concat", "convolution", "dense", "dropout", "flatten", "lrn"),
    *("merge", "pooling", "relu", "rnn", "sigmoid", "slice", "softmax", "split", "tanh"),
)


def get_layer_list() -> list[str]:
    """The tags `<engine>_<type>`. Every type works with every engine, on every device."""
    return [f"{engine}_{kind}" for engine in _ENGINES for kind in _TYPES]


def current_engine() -> str:
    engine = import_module("singa.layer").engine
    if not isinstance(engine, str) or engine.lower() not in _ENGINES:
        raise ValueError(f"layer.engine must be one of {', '.join(_ENGINES)}, but is {engine!r}.")
    return engine.lower()
