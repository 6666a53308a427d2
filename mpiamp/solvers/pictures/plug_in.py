"""The user's denoiser as the prior, by plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg).

It starts from the picture of the learned prior, which also supplies both of its parameters. The denoiser's
sigma falls towards that picture's estimated error, and the coupling to y is steered so as to leave the same
residual. Everything is collective.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import Array, as_reals, energy, squares
from mpiamp.errors import InputError
from mpiamp.problem.inputs import as_numbers
from mpiamp.problem.outcome import Outcome
from mpiamp.result import Status
from mpiamp.solvers.pictures.iteration import Picture, PictureIterate
from mpiamp.solvers.pictures.quadratic import Descent, Penalty, Point

CALLS = 12
"""Of the denoiser."""
PLUG_STEPS = 8
"""Of conjugate gradients between two calls."""
FIRST_SIGMA = 2.5
"""In deviations of the error. A strong denoiser at first carries structure into what A does not measure."""
LAST_SIGMA = 1.0
"""The same for the last call."""
RESIDUAL = 0.96
"""The residual's norm is steered to this share of that under the learned prior."""
MOST_STEERING = 1.4
"""The coupling changes by the ratio of their squares, but by at most this factor, so that x can follow."""
FIRST_COUPLING = 0.6
"""A denoiser that suits the picture is steered to about this coupling, or less."""
SHARE = 0.75
"""The denoised picture has this share in the answer, and the learned prior's the rest, since the two err in
different places."""


@dataclass(frozen=True)
class PluggedIterate(PictureIterate):
    """The inherited fields, but for x and its residual, stay as the learned prior left them."""

    denoised: Array | None = None
    multiplier: Array | None = None
    coupling: float = FIRST_COUPLING
    """The weight of the denoised picture, over the ratio of the noise's variance to sigma^2."""
    calls: int = -1
    """-1 until the learned prior has ended."""


class PlugIn(Picture):
    def first(self) -> PluggedIterate:
        return PluggedIterate(**vars(super().first()))

    def advance(self, old: PictureIterate, damping: float) -> PluggedIterate:
        assert isinstance(old, PluggedIterate)
        if old.calls < 0:
            now = super().advance(old, damping)
            return replace(PluggedIterate(**vars(now)), step=math.inf, calls=-1 if now.step else 0)
        system, precisions, sigma = self.system, self.precisions(old), self._sigma(old)
        own = self.allowed(system.picture(old.estimate))
        z, rho = own if old.denoised is None else old.denoised, old.coupling * old.noise / sigma**2
        w = system.zeros() if old.multiplier is None else old.multiplier / rho
        ridge = Penalty(
            np.zeros((0, system.size), np.float32), np.zeros(0, int), slice(None), 0 * own.real, rho
        )
        descent = Descent(system, ridge, Point(z, system.forward(z)), precisions)
        point = descent.towards(self.y, rho * (z - w), PLUG_STEPS)
        noisy = point.picture + w
        z = self.allowed(self._denoised(noisy, sigma))

        r, earlier = self.y - point.fit, self.y - old.fit
        sums = [energy(r), np.sum(precisions * squares(r)), np.sum(precisions * squares(earlier))]
        left, square, wanted = self.problem.rows.total(sums).tolist()
        change = RESIDUAL**2 * wanted / square if square else 1.0
        return replace(
            old,
            x=system.x(own + SHARE * (z - own)),
            residual=math.sqrt(left),
            step=0.0 if old.calls + 1 >= CALLS else math.inf,
            denoised=z,
            multiplier=rho * (noisy - z),
            coupling=old.coupling * min(max(change, 1 / MOST_STEERING), MOST_STEERING),
            calls=old.calls + 1,
        )

    def outcome(self, now: PictureIterate, status: Status) -> Outcome:
        found = super().outcome(now, status)
        assert isinstance(now, PluggedIterate)
        if now.calls <= 0:
            return found
        sigma = self._sigma(replace(now, calls=now.calls - 1)) * self.system.unit
        return replace(found, details=found.details | {"denoiser_sigma": sigma})

    def _sigma(self, now: PluggedIterate) -> float:
        error = as_reals(self.system.picture(now.error))
        deviation = self.system.world.settled(math.sqrt(energy(error) / error.size))
        return float(deviation * FIRST_SIGMA * (LAST_SIGMA / FIRST_SIGMA) ** (now.calls / (CALLS - 1)))

    def _denoised(self, picture: Array, sigma: float) -> Array:
        """In the user's units and shape. One rank takes the real part, and the next the imaginary one."""
        system, denoise, shape = (
            self.system,
            self.settings.picture_denoiser,
            tuple(self.settings.x_shape or ()),
        )
        assert denoise is not None
        parts, clean = as_reals(picture).reshape(system.size, -1), system.zeros()
        with system.world.together():
            for part in range(system.world.rank, parts.shape[1], system.world.size):
                given = denoise(system.unit * parts[:, part].reshape(shape), sigma * system.unit)
                values = as_numbers(given, "what picture_denoiser returns")
                if values.shape != shape or values.dtype.kind == "c" or not np.isfinite(values).all():
                    raise InputError(f"picture_denoiser must return a finite real array of shape {shape}")
                as_reals(clean).reshape(parts.shape)[:, part] = values.ravel() / system.unit
        return system.world.sum(clean)
