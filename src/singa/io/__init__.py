"""Record files, the encoders and decoders of their values, and image transformations."""

from singa.io._base import FormatError, Reader, TornRecordWarning, Writer
from singa.io._binfile import BinFileReader, BinFileWriter
from singa.io._codecs import CSVDecoder, CSVEncoder, Decoder, Encoder, JPGDecoder, JPGEncoder
from singa.io._lmdb import LMDBReader, LMDBWriter
from singa.io._textfile import TextFileReader, TextFileWriter
from singa.io._transform import ImageTransformer, Transformer, crop, mirror, resize

__all__ = [
    "BinFileReader",
    "BinFileWriter",
    "CSVDecoder",
    "CSVEncoder",
    "Decoder",
    "Encoder",
    "FormatError",
    "ImageTransformer",
    "JPGDecoder",
    "JPGEncoder",
    "LMDBReader",
    "LMDBWriter",
    "Reader",
    "TextFileReader",
    "TextFileWriter",
    "TornRecordWarning",
    "Transformer",
    "Writer",
    "crop",
    "mirror",
    "resize",
]
