"""What every layer shares: element types, errors, stride arithmetic, settings and files."""
