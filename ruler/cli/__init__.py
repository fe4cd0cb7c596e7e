"""The command line: flags become settings, and errors become exit codes."""

import sys
from typing import NoReturn

from ruler.cli.program import main

__all__ = ["hard_needle_main", "main"]


def hard_needle_main() -> NoReturn:
    """`hard-needle-generate`, which is `ruler hard-needle`."""
    main(["hard-needle", *sys.argv[1:]])
