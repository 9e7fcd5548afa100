"""`python -m kernroof`."""

import sys

from kernroof._cli import main

if __name__ == "__main__":
    sys.exit(main())
