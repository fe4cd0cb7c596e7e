"""The evaluator imports `parse_output` from a module of this name."""

from ruler.nemo.scores import parse_output

__all__ = ["parse_output"]
