"""The solves whose checkpoints release 0.1.0 wrote into `stored/`, each stopped by `max_iterations`."""

import numpy as np


def problem(correlation=0.0, rows=100):
    random = np.random.RandomState(0)  # whose stream never changes
    A = random.randn(rows, 120)
    for column in range(1, 120):
        A[:, column] = correlation * A[:, column - 1] + (1 - correlation**2) ** 0.5 * A[:, column]
    x = np.zeros(120)
    x[[3, 30, 31, 77, 100]] = 1, -2, 1, 0.5, -1
    return A, A @ x + (1.0 if correlation else 0.05) * random.randn(rows), x


SOLVES = {
    "mp-amp": (problem(), {"method": "mp-amp"}, 3),
    "c-mp-amp": (problem(), {"method": "c-mp-amp", "inner": 2}, 2),
    "vamp": (problem(0.6), {"method": "vamp"}, 4),
    "descent": (problem(0.9, 40), {"method": "descent", "intercept": True}, 16),
    "stoiht": (problem(), {"method": "stoiht", "sparsity": 5}, 30),
    "async-amp": (problem(), {"method": "async-amp"}, 3),
    "auto": (problem(), {}, 3),
    "auto-in-vamp": (problem(0.9, 40), {}, 3),
    "auto-in-descent": (problem(0.97, 40), {}, 70),
}
