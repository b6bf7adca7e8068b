"""Record files, the encoders and decoders of their values, and image transformations."""

from singa.io._base import FormatError, Reader, TornRecordWarning, Writer
from singa.io._binfile import BinFileReader, BinFileWriter
from singa.io._lmdb import LMDBReader, LMDBWriter
from singa.io._textfile import TextFileReader, TextFileWriter

__all__ = [
    "BinFileReader",
    "BinFileWriter",
    "FormatError",
    "LMDBReader",
    "LMDBWriter",
    "Reader",
    "TextFileReader",
    "TextFileWriter",
    "TornRecordWarning",
    "Writer",
]
