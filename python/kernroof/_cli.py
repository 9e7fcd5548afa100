"""The `kernroof` command. Its flags, output and exit statuses are decided in Rust."""

import signal
import sys
from collections.abc import Sequence

from kernroof import _native, _script


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, by default with this process's arguments, and returns the exit status."""
    try:
        return _native.run_command(sys.argv[1:] if arguments is None else arguments, _script.run)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
