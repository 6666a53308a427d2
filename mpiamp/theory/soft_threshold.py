"""The minimax soft threshold, and the Donoho-Tanner curve that it attains."""

import math
from functools import lru_cache


@lru_cache(maxsize=64)
def minimax(delta: float, is_complex: bool = False) -> tuple[float, float]:
    """For m/N = delta: the largest s/m that is recovered, and the threshold that does so, in units of tau."""
    delta = min(delta, 0.99)

    def recoverable(alpha: float) -> float:
        risk = _risk_at_zero(alpha, is_complex)
        return (1 - risk / delta) / (1 + alpha**2 - risk)

    return max((recoverable(step / 100), step / 100) for step in range(5, 600))


def best_threshold(rate: float, delta: float, is_complex: bool = False) -> float:
    """The minimax threshold for that share of nonzeros, in units of tau, unless AMP would blow up with it."""
    stable = (step / 100 for step in range(5, 600) if _risk_at_zero(step / 100, is_complex) < 0.9 * delta)
    return min(
        stable, key=lambda alpha: rate * (1 + alpha**2) + (1 - rate) * _risk_at_zero(alpha, is_complex)
    )


def _risk_at_zero(alpha: float, is_complex: bool) -> float:
    """E (|Z| - alpha)_+^2 for a standard normal Z."""
    if is_complex:
        return math.exp(-(alpha**2)) - math.sqrt(math.pi) * alpha * math.erfc(alpha)
    density = math.exp(-(alpha**2) / 2) / math.sqrt(2 * math.pi)
    return (1 + alpha**2) * math.erfc(alpha / math.sqrt(2)) - 2 * alpha * density
