"""Who owns which rows or columns."""


def own_range(length: int, rank: int, size: int) -> slice:
    """Rank's contiguous share of `length` items. Shares differ by at most one, and may be empty."""
    base, extra = divmod(length, size)
    start = rank * base + min(rank, extra)
    return slice(start, start + base + (rank < extra))


def padded_range(length: int, rank: int, size: int) -> slice:
    """The same with shares of one length, but for the last ones. A division then finds an item's rank."""
    width = -(-length // size)
    return slice(min(rank * width, length), min((rank + 1) * width, length))
