"""Random draws that the generators of training shapes have in common."""

from numpy.random import Generator

ANY_ANGLE = (0, 7)  # radians: a range that covers a full revolution


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """A number from `low` to `high` whose logarithm is uniformly distributed."""
    return float(low * (high / low) ** rng.random())
