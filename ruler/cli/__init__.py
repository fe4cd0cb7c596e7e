"""The command line: flags become settings, and errors become exit codes."""

from ruler.cli.program import main

__all__ = ["main"]
