"""The message for a stored image, and those that set up encoders, decoders and transformers."""

from typing import Any

from singa.proto._messages import messages_of

__all__ = ["DecoderConf", "EncoderConf", "ImageRecord", "TransformerConf"]

DecoderConf: Any
EncoderConf: Any
ImageRecord: Any
TransformerConf: Any

__getattr__ = messages_of(__name__)
