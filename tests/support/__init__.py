"""What tests share: the devices present, the two modes, and float64 gradient checks."""
