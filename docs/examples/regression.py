"""Predict the progress of diabetes from ten measurements and their products, with nothing to tune.

The data ship with scikit-learn (Efron, Hastie, Johnstone and Tibshirani, 2004).
Run: python docs/examples/regression.py
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LassoCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import mpiamp

diabetes = load_diabetes()
products = PolynomialFeatures(2, include_bias=False)
A, y = products.fit_transform(diabetes.data), diabetes.target
names = products.get_feature_names_out(diabetes.feature_names)
test = np.arange(len(y)) % 5 == 0

# The columns are correlated and of unlike sizes. They are passed as they are.
result = mpiamp.solve(A[~test], y[~test], intercept=True)
print(*result.notes, sep="\n")

print("\nLargest effects, per standard deviation of the column:")
effects = result.x * A.std(axis=0)
for column in np.argsort(-np.abs(effects))[:5]:
    print(f"  {names[column]:10}{effects[column]:+6.1f}")

# SparseRegressor is the same solver, for pipelines and cross-validation.
models = {
    "mpiamp": mpiamp.SparseRegressor(),
    "LassoCV": make_pipeline(StandardScaler(), LassoCV(max_iter=20_000)),
}
errors = {}
print("\nError on held-out rows, over the variance of y:")
for name, model in models.items():
    errors[name] = np.mean((y[test] - model.fit(A[~test], y[~test]).predict(A[test])) ** 2) / y.var()
    print(f"  {name:10}{errors[name]:6.3f}")
