"""`python -m singa` is the `singa` command."""

import sys

from singa._cli import main

if __name__ == "__main__":
    sys.exit(main())
