"""Confusable needles as a data set: several facts that look alike, and a question about one of them."""

from ruler.hard_needle.corruption import corrupt_example
from ruler.hard_needle.dataset import generate_dataset, generate_hard_example

__all__ = ["corrupt_example", "generate_dataset", "generate_hard_example"]
