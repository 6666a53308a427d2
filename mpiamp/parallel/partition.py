"""Who owns which rows or columns."""


def own_range(length: int, rank: int, size: int) -> slice:
    """Rank's contiguous share of `length` items. Shares differ by at most one, and may be empty."""
    base, extra = divmod(length, size)
    start = rank * base + min(rank, extra)
    return slice(start, start + base + (rank < extra))
