"""Random draws that give the same result in any process."""

import random
from collections.abc import Callable, Container

import numpy as np


def bulk_random(rng: random.Random) -> np.random.RandomState:
    """For long shuffles. NumPy keeps RandomState's streams stable across versions, but not Generator's."""
    return np.random.RandomState(np.random.PCG64(rng.getrandbits(64)))


def distinct(count: int, draw: Callable[[], str], taken: Container[str] = ()) -> list[str]:
    """The caller makes sure that far more than `count` values are possible."""
    drawn: dict[str, None] = {}
    while len(drawn) < count:
        value = draw()
        if value not in taken:
            drawn[value] = None
    return list(drawn)
