"""How many seeds `seed=auto` has at each look. It is the same on every machine."""

import math

FIRST_SEEDS = 5
_GROWTH = 1.4


def next_count(seeds: int, most: int) -> int:
    return min(most, math.ceil(seeds * _GROWTH))
