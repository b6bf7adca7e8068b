"""The CPU's hand-scheduled kernels, each beside the code that plans its launches."""
