"""Lets several runs share each pass over A.

A run is a generator. Where it needs a pass it yields a request, and is sent the answer.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser
from mpiamp.operators.block import ColumnStep
from mpiamp.operators.standardised import Scaled

T = TypeVar("T")


class RowSweep(NamedTuple):
    """Asks for `block.row_sweep(x, target)`."""

    block: Scaled
    x: Array
    target: Array


class ColumnSweep(NamedTuple):
    """Asks for `block.column_sweep(z, x, denoiser, tau2, origin)`."""

    block: Scaled
    z: Array
    x: Array
    denoiser: Denoiser
    tau2: float
    origin: Array | None


class Product(NamedTuple):
    """Asks for `block.forward`, or else `block.adjoint`, of a stack."""

    block: Scaled
    is_forward: bool
    vectors: Array


Run: TypeAlias = Generator[RowSweep | ColumnSweep | Product, Any, T]


def serve(runs: Sequence[Run[T]]) -> list[T]:
    """Take the runs to their ends in lockstep, and return what each returns. They must share one block and
    its copy. A pass over the exact block is dear, so it waits until no run asks for the copy."""
    outcomes: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(runs)))
    requests = {}
    while True:
        for number, answer in answers.items():
            try:
                requests[number] = runs[number].send(answer)
            except StopIteration as end:
                outcomes[number] = end.value
        if not requests:
            return [outcomes[number] for number in range(len(runs))]
        kinds = {number: _kind(each) for number, each in requests.items()}
        first = max(kinds.values())
        due = sorted(number for number, kind in kinds.items() if kind == first)
        answers = dict(zip(due, _answer([requests.pop(number) for number in due]), strict=True))


def _kind(request: RowSweep | ColumnSweep | Product) -> tuple[bool, bool]:
    return request.block.is_copy, isinstance(request, Product) and request.is_forward


def _answer(requests: list[Any]) -> list[Any]:
    block, *arguments = requests[0]
    if isinstance(requests[0], Product):
        multiply = block.forward if requests[0].is_forward else block.adjoint
        return np.split(multiply(np.concatenate([each.vectors for each in requests])), len(requests))
    by_rows = isinstance(requests[0], RowSweep)
    if len(requests) == 1:
        return [(block.row_sweep if by_rows else block.column_sweep)(*arguments)]
    x = np.array([request.x for request in requests])
    if by_rows:
        return list(zip(*block.row_sweep(x, np.array([request.target for request in requests])), strict=True))
    f = x + block.adjoint(np.array([request.z for request in requests]))
    denoised = [request.denoiser.apply(own, request.tau2) for request, own in zip(requests, f, strict=True)]
    estimates, statistics = zip(*denoised, strict=True)
    moved = np.array(estimates) - (0 if requests[0].origin is None else [each.origin for each in requests])
    return list(map(ColumnStep, f, estimates, block.forward(moved), statistics))
