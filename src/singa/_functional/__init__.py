"""All mathematics above the primitives, once, as functions of values. None owns a parameter.

`singa.functional` shows these as functions of tensors, so their signatures and docstrings are
public. Layers, `autograd` and the importers call them too.
"""
