"""The layers of SINGA 1.1 and 2.0: named, with `forward(flag, x)` and `backward(flag, dy)`."""
