"""Plain NumPy statements of the algorithms, independent of the package."""

import numpy as np


def gaussian_problem(rows, columns, sparsity, seed=0, noise=0.0, is_complex=False):
    """A with exactly unit columns, so that standardising it changes nothing."""
    stream = np.random.default_rng(seed)
    A = normal(stream, (rows, columns), is_complex)
    A /= np.linalg.norm(A, axis=0)
    x = np.zeros(columns, A.dtype)
    x[stream.permutation(columns)[:sparsity]] = normal(stream, sparsity, is_complex)
    return A, A @ x + noise * normal(stream, rows, is_complex), x


def normal(stream, shape, is_complex=False):
    values = stream.standard_normal(shape)
    return (values + 1j * stream.standard_normal(shape)) / np.sqrt(2) if is_complex else values


def relative_error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def mixture_posterior(f, tau2, weights, means, variances):
    """Mean, variance and each component's probability. The first component is the spike."""
    half = 1.0 if np.iscomplexobj(f) else 0.5
    weights, means, variances = (np.array(row)[:, None] for row in (weights, means, variances))
    logs = np.log(weights) - half * (np.log(variances + tau2) + np.abs(f - means) ** 2 / (variances + tau2))
    p = np.exp(logs - logs.max(axis=0))
    p /= p.sum(axis=0)
    gain = variances / (variances + tau2)
    centres = means + gain * (f - means)
    mean = (p * centres).sum(axis=0)
    return mean, (p * (gain * tau2 + np.abs(centres - mean) ** 2)).sum(axis=0), p


def bernoulli_gaussian(rate, variance):
    def eta(f, tau2):
        mean, spread, _ = mixture_posterior(f, tau2, [1 - rate, rate], [0, 0], [0, variance])
        return mean, spread.sum() / tau2

    return eta


def serial_amp(A, y, eta, iterations):
    x, z = np.zeros(A.shape[1], y.dtype), y
    for _ in range(iterations):
        x, derivatives = eta(x + A.conj().T @ z, np.mean(np.abs(z) ** 2))
        z = y - A @ x + derivatives / len(y) * z
    return x


def poster_amp(blocks, y, eta, schedule, damping=1.0):
    """C-MP-AMP as on the poster, with schedule[s] inner iterations in outer iteration s."""
    x = [np.zeros(block.shape[1]) for block in blocks]
    r = [np.zeros(len(y)) for _ in blocks]
    for inner in schedule:
        g = sum(r)
        for p, block in enumerate(blocks):
            first = r[p]
            for _ in range(inner):
                z = y - g - (r[p] - first)
                new, derivatives = eta(x[p] + block.T @ z, np.mean(z**2))
                x[p] = damping * new + (1 - damping) * x[p]
                r[p] = damping * (block @ new - derivatives / len(y) * z) + (1 - damping) * r[p]
    return np.concatenate(x)
