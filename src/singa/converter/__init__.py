"""Caffe's nets, weights, data and solvers, run without Caffe."""

from singa.converter._files import read_mean
from singa.converter._front import CaffeConverter
from singa.converter._net import CaffeNet, load_caffe
from singa.converter._solver import CaffeSolver

__all__ = ["CaffeConverter", "CaffeNet", "CaffeSolver", "load_caffe", "read_mean"]
