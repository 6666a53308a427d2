"""solve(), as a Python program calls it: keywords, labels, signals and warnings."""

import os
import signal
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Never

import numpy as np

from mpiamp import devices, interrupts, labels
from mpiamp.api import solve_block
from mpiamp.errors import ConvergenceWarning, InputError, MpiampError
from mpiamp.machine.memory import limited
from mpiamp.parallel.launcher import abort
from mpiamp.parallel.world import World
from mpiamp.problem import foreign, pylops_mpi
from mpiamp.problem.inputs import within_memory
from mpiamp.problem.presentation import Presentation
from mpiamp.report import explanation
from mpiamp.result import Observer, Result, Split
from mpiamp.settings import DATA_OPTIONS, DEFAULT_TOL, ROW_OPTIONS, Function, Settings


def solve(
    A: Any,
    y: Any,
    *,
    comm: Any = None,
    split: Split | None = None,
    true_x: Any = None,
    callback: Observer | None = None,
    method: str | None = "auto",
    loss: str | None = None,
    intercept: bool | None = False,
    private: bool | None = False,
    weights: Any = None,
    counts: Any = None,
    covariates: Any = None,
    background: Any = None,
    x_shape: Sequence[int] | None = None,
    picture_denoiser: Callable[[Any, float], Any] | None = None,
    denoiser: str | Function | None = "mixture",
    sparsity: int | None = None,
    rate: float | None = None,
    variance: float | None = None,
    noise_variance: float | None = None,
    nonnegative: bool | None = False,
    groups: Any = None,
    penalty: float | Sequence[float] | None = None,
    sigma: float | None = None,
    norm: str | None = "l1",
    penalty_weights: Any = None,
    start: Any = None,
    huber_threshold: float | None = None,
    joint: bool | None = False,
    scale_columns: bool | None = None,
    inner: int | Sequence[int] | None = 1,
    damping: float | None = None,
    finish: bool | None = True,
    compact: bool | None = True,
    message_bits: int | None = None,
    tally: str | None = "bayes",
    inference: str | None = "single-pass",
    blocks: str | None = "own",
    block_size: int | None = None,
    block_probabilities: Sequence[float] | None = None,
    step_size: float | None = None,
    tol: float | None = DEFAULT_TOL,
    atol: float | None = 0.0,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_interval: float | None = 60.0,
    delay: Mapping[int, float] | str | Sequence[Any] | None = None,
    threads: int | None = None,
    device: str | None = None,
    memory: str | float | None = None,
    seed: int | None = 0,
    **misspelt: Never,
) -> Result:
    """Recover a sparse x from y = A x + noise. The arrays are never changed.

    No option is needed, and None asks for an option's default. One that the method cannot honour is refused.

    Parameters
    ----------
    A : array, SciPy sparse matrix or linear operator, of shape (m, N)
        The matrix, or with `comm` this rank's block of it. An array of CuPy, PyTorch, JAX or another library
        of the array API stays on its device, and x is returned there. An operator is given arrays like y.
    y : array of shape (m,), or (m, K) for several right-hand sides
        The measurements. If they have the shape `A.dimsd` that an operator declares, x has `A.dims`.
    comm : mpi4py communicator
        Makes the call collective. Each rank passes its own block of A, and the same options.
    split : "rows" or "columns"
        By rows, a rank passes its rows of y too, and gets all of x. By columns, it passes all of y, and gets
        its own part of x.
    true_x : array shaped like the result's x
        Used only to report errors.
    callback : function
        Is given a `mpiamp.result.Progress` after each iteration.
    method : str
        "auto", "mp-amp", "c-mp-amp", "stoiht", "async-amp", "vamp", "descent", "adaptive", "lasso",
        "gibbs-amp" or "gibbs".
    loss : "squared", "huber", "logistic" or "poisson"
        By default squared, but "auto" leaves out rows that it finds to be outliers.
        Under "logistic" y takes two values, and x is in log odds of the larger. They may be words: a note
        then says which is the case. Under "poisson" y holds counts, whose mean is A x + background.
    intercept : bool
        Also fit an unpenalised constant.
    private : bool
        Only products with A or its adjoint, and scalars, leave a rank.
    weights : array of shape (m,), or (m, K) to give each right-hand side its own
        Relative precisions: each row counts once as evidence, and 0 leaves it out. Split like y.
    counts : array of shape (m,)
        How many times each row was observed. The fit is that of the repeated rows. Split like y.
    covariates : array of shape (m, k)
        Further columns that are fitted without a penalty. Split like y.
    background : float, or an array shaped like y
        The mean of the counts where x is 0.
    x_shape : tuple of int
        x is a picture or a volume of that shape, which is returned so, and gets a prior that suits one. An
        operator's `dims` of two or three axes gives it that prior too.
    picture_denoiser : function (picture, sigma) -> picture
        Removes white noise of that deviation from a real array, and serves as the prior. sigma is chosen.
    denoiser : "mixture", "bernoulli-gaussian", "soft", or a function (f, tau2) -> (x, dx/df)
        The model of x.
    sparsity, rate : int, float
        The number of nonzeros, or their share. Learned by default, but "stoiht" needs `sparsity`.
    variance, noise_variance : float
        The variance of the nonzeros, taken as Gaussian, and that of the noise in y. Learned by default.
    nonnegative : bool
        x has no negative entry.
    groups : array of one label per local entry of x
        Each group learns a prior of its own.
    penalty : float, or a sequence for a path
        Minimise ||y - A x||^2 / 2 + penalty * sum of w_j |x_j|. Selects "lasso".
    sigma : float
        Minimise the sum of w_j |x_j| subject to ||y - A x|| <= sigma. Selects "lasso".
    norm : "l1" or "tv"
        With "tv", the isotropic total variation of the picture takes the place of that sum.
    penalty_weights, start : arrays of one entry per local entry of x
        The weights w, where 0 leaves a column unpenalised and inf shuts it out; and an x to start from.
    huber_threshold : float
        The residual beyond which the lasso's Huber loss is linear. By default 1.345 robust deviations.
    joint : bool
        The columns of y share one support.
    scale_columns : bool
        Whether priors and penalties apply to columns of norm 1, or in the units of the given A.
    inner : int, or a schedule whose last entry repeats
        Inner iterations of "c-mp-amp".
    damping : float in (0, 1]
        The share of each step that is taken, so 1 is no damping. By default it adapts.
    finish : bool
        Try least squares on the support, for an exact answer.
    compact : bool
        Let AMP and "stoiht" iterate on an 8-bit copy of A.
    message_bits : int from 2 to 16
        Compress the vectors that the ranks of AMP exchange to so many bits per entry.
    tally, inference : "bayes", "count" or "none"; "single-pass" or "iterated"
        What the ranks of "stoiht" share, and how the Bayesian tally is updated.
    blocks, block_size, block_probabilities : "own" or "all"; int; one weight per block
        Which rows a rank of "stoiht" draws from, how many at a time, and how often.
    step_size : float
        The gradient step of "stoiht". By default 1, and less if that diverges.
    tol, atol : float
        The relative change of x, or duality gap of "lasso", that counts as converged; and a residual norm
        that does too. Unless tol is given, "auto" also stops a large problem once its error has all but
        ceased to fall.
    max_iterations, time_limit : int, float in seconds
        Stop there, with the best estimate so far and a status that says so.
    checkpoint, checkpoint_interval : file name, float in seconds
        Keep the state there so often, and go on from it if it exists.
    delay : {rank: milliseconds}
        That rank sleeps in each iteration.
    threads : int
        OpenMP threads for each rank. By default its share of the cores.
    device : "cpu" or "cuda"
        Where to hold a dense A. By default it stays where it is. With "cuda" each rank takes a GPU.
    memory : bytes, or a size such as "700M"
        What each rank may use, beside the caller's own arrays. By default its share of what is free. A
        `numpy.memmap` that does not fit is read from its file piece by piece.
    seed : int
        Seeds the solver's random choices, such as folds and samples.

    Returns
    -------
    Result
        The estimate `x`, with the `status`, the `method` that ran, and `notes` for the user.

    Notes
    -----
    Bad input raises InputError, a ValueError, on every rank. Any other exception on one of several ranks
    aborts them all, since the others would wait for ever. A run that does not converge warns.

    Ctrl-C stops at the end of the iteration, and raises a KeyboardInterrupt whose `result` is the estimate
    so far. With a `checkpoint`, SIGTERM and SIGUSR1 make the call return with the status "interrupted".
    """
    options = {name: value for name, value in locals().items() if name in Settings.__dataclass_fields__}
    result = solve_quietly(A, y, options | misspelt, comm, split, true_x, callback, memory)
    if not result.converged:
        warnings.warn(explanation(result), ConvergenceWarning, stacklevel=2)
    return result


def solve_quietly(
    A: Any,
    y: Any,
    options: Mapping[str, Any],
    comm: Any = None,
    split: Split | None = None,
    true_x: Any = None,
    callback: Observer | None = None,
    memory: str | float | None = None,
) -> Result:
    """As `solve`, for a caller that looks at the status itself."""
    distributed = pylops_mpi.is_distributed(A)
    world = _world_of(A.base_comm if distributed else comm)
    borrowed = interrupts.unclaimed(has_checkpoint=bool(options.get("checkpoint")))
    with interrupts.catching(borrowed) as signals, _all_or_none(world):
        with world.together():
            home = foreign.Home(A, y)
            A, y, true_x = home.operator(A), devices.to_host(y), devices.to_host(true_x)
            options = {name: devices.to_host(value) for name, value in options.items()}
            y = labels.aligned(A, y, "y")
            words = labels.words_of(y) if options.get("loss") == "logistic" and not distributed else []
        classes = _classes(words, world)
        with world.together():
            y = labels.coded(words, classes) if classes else y
            by_row = {name: labels.aligned(A, options.get(name), name) for name in ROW_OPTIONS}
            settings = Settings.from_options({**options, **by_row})
            block, limit = within_memory(A, y, memory, len(world.placement.neighbours))
            flat = None if distributed else Presentation(block, y, settings, true_x)
        with limited(limit):
            if flat:
                result = _solve_flat(flat, world, split, callback)
            else:
                result = _solve_distributed(A, y, world, split, settings, true_x, callback)
        result.column_names, result.covariate_names = map(labels.of_columns, (A, settings.covariates))
        if classes:
            result.details["classes"] = {"y": list(classes)}
            result.notes.append(f"In y, {labels.coding(classes)}")
        home.deliver(result)
    if signal.SIGINT in signals:
        raise interrupts.Interrupted(result)
    return result


def _classes(words: list[str], world: World) -> tuple[str, str] | None:
    """The control and the case, if y is in words. A rank may hold only one of them. Collective."""
    own = list({labels.folded(word): word for word in words}.values())
    if not world.any(bool(own)):
        return None
    with world.together():
        if len(own) > 2 and world.size > 1:  # They may be private, and are neither sent nor quoted.
            raise InputError(f"y must hold numbers or two classes, but has {len(own):,}")
    every = [word for some in world.share(own) for word in some]
    with world.together():
        classes = labels.two_classes(every, "y")
    return classes


def _solve_flat(flat: Presentation, world: World, split: Split | None, observer: Observer | None) -> Result:
    dims, mismatches = world.stack(np.array([hash(flat.dims or ()), flat.block.mismatch], float)).T.tolist()
    # An operator's dims are those of the whole x only if every rank holds all columns.
    whole = world.size == 1 or (split == "rows" and len(set(dims)) == 1)
    settings = flat.with_dims_as_shape() if whole else flat.settings
    result = flat.of(solve_block(flat.block, flat.y, world, split, settings, flat.truth, observer))
    if any(mismatches):
        result.notes.append(f"A's rmatvec is only near its adjoint: the mismatch is {max(mismatches):.1%}.")
    return result


def _solve_distributed(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Any,
    observer: Observer | None,
) -> Result:
    """For an operator of PyLops-MPI: rank 0 solves, and the others serve its products."""
    if split or settings.private:
        world.refuse("an operator of PyLops-MPI is already distributed, and takes neither split nor private")
    operator = pylops_mpi.Served(A, y, world)
    y, truth = pylops_mpi.whole(y), pylops_mpi.whole(truth)
    settings = replace(settings, **{name: pylops_mpi.whole(getattr(settings, name)) for name in DATA_OPTIONS})
    result = operator.run(
        lambda: _solve_flat(Presentation(operator, y, settings, truth), World(), None, observer)
    )
    return replace(result, ranks=world.size)


def _world_of(comm: Any) -> World:
    if comm is not None and not hasattr(comm, "Get_size"):
        raise InputError(f"comm must be an mpi4py communicator, not {type(comm).__name__}")
    if comm is None or comm.Get_size() == 1:
        return World()
    from mpiamp.parallel.mpi_world import MpiWorld, duplicate

    return MpiWorld(duplicate(comm))


@contextmanager
def _all_or_none(world: World) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if world.size > 1 and not (isinstance(error, MpiampError) and error.on_every_rank):
            abort(world, f"mpiamp: rank {world.rank} failed:\n{traceback.format_exc()}", 1)
        raise
