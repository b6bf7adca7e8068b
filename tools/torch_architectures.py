"""Train each tiny `transformers` network with `torch.compile` and in eager mode, and compare.

    python tools/torch_architectures.py [MODEL_TYPE ...]

Prints Lionet's share of each one's arithmetic, and what PyTorch ran. It fails below 95%.
"""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.torch_models import ARCHITECTURES, check_architecture

if __name__ == "__main__":
    shares = []
    for name in sys.argv[1:] or ARCHITECTURES:
        torch.compiler.reset()
        fallbacks = check_architecture(name)
        shares.append(1 - sum(row.arithmetic_share for row in fallbacks))
        print(f"{name:13} {shares[-1]:7.2%}", *(row.operator for row in fallbacks), flush=True)
    sys.exit(min(shares) < 0.95)
