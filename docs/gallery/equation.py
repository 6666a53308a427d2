"""Find the Lorenz equations from one simulated trajectory."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from sklearn.preprocessing import PolynomialFeatures

import mpiamp


def lorenz(_, state):
    u, v, w = state
    return [10 * (v - u), u * (28 - w) - v, u * v - 8 / 3 * w]


t = np.arange(0, 10, 0.002)
states = solve_ivp(lorenz, (0, 10), [-8, 7, 27], t_eval=t, rtol=1e-9, atol=1e-9).y.T
rates = np.gradient(states, t, axis=0)
rates += 0.5 * np.random.default_rng(0).standard_normal(rates.shape)

library = PolynomialFeatures(3).fit(states)  # 20 candidate terms
terms = library.get_feature_names_out(["u", "v", "w"])
result = mpiamp.solve(library.transform(states)[1:-1:5], rates[1:-1:5])  # three right-hand sides
model = np.where(result.support_probability > 0.5, result.x, 0)
for name, column in zip("uvw", model.T, strict=True):
    print(f"d{name}/dt =", *(f"{column[j]:+.2f} {terms[j]}" for j in np.flatnonzero(column)))

found = solve_ivp(lambda _, s: (s**library.powers_).prod(1) @ model, (0, 10), states[0], t_eval=t, rtol=1e-7)
figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), width_ratios=(3, 2), layout="constrained")
left.imshow(model.T != 0, cmap="Blues", vmax=3, aspect="auto")
for j, k in np.argwhere(model):
    left.text(j, k, f"{model[j, k]:.2f}", rotation=90, ha="center", va="center")
left.set_xticks(range(len(terms)), terms, rotation=90)
left.set_yticks(range(3), ["du/dt", "dv/dt", "dw/dt"])
left.set_title("Terms found")
right.plot(*states.T[::2], color="0.7", linewidth=2, label="measured")
right.plot(*found.y[::2], linewidth=0.7, label="from the terms found")
right.set(xlabel="u", ylabel="w", ylim=(0, 58))
right.legend(loc="upper center")
figure.savefig("equation.png")
