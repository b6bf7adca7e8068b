"""The back end for `torch.compile`, and the only part of the library that imports PyTorch."""
