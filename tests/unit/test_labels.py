"""Names of columns and classes in words, from Python."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mpiamp
from mpiamp.call import _classes
from mpiamp.parallel.thread_world import on_threads

random = np.random.default_rng(0)
A = pd.DataFrame(random.standard_normal((60, 4)), columns=list("pqrs"))
C = pd.DataFrame(random.standard_normal((60, 2)), columns=["age", "dose"])
y = A @ [1, -2, 0, 3] + C @ [1, -1] + 0.1 * random.standard_normal(60)


def test_predict_takes_series_and_arrow_tables_by_name():
    result = mpiamp.solve(pa.table(A), y, covariates=C, penalty=1.0)
    wanted = A.to_numpy() @ result.x + C.to_numpy() @ result.covariate_effects
    new, beside = A[list("srpq")].assign(name="x"), C[["dose", "age"]]
    for form in (pa.table, pa.RecordBatch.from_pandas):
        assert result.predict(form(new), form(beside)) == pytest.approx(wanted)
    assert result.predict(new.iloc[7], beside.iloc[7]) == pytest.approx(wanted[7])
    assert result.predict(pd.Series(A.to_numpy()[7]), C.to_numpy()[7]) == pytest.approx(wanted[7])
    with pytest.raises(mpiamp.InputError, match="lacks 1 of the fit's columns, such as 'q'"):
        result.predict(new.iloc[7].drop("q"), beside.iloc[7])


def test_two_words_are_fitted_as_0_and_1():
    words = np.where(y > 0, "case", "control")
    wanted = mpiamp.solve(A, y > 0, loss="logistic", tol=0.1).x
    for form in (words, words.tolist(), words.astype(bytes), pd.Series(words, dtype="category")[::-1]):
        result = mpiamp.solve(A, form, loss="logistic", tol=0.1)
        assert np.array_equal(result.x, wanted) and result.details["classes"] == {"y": ["control", "case"]}
        assert "'case' is the case" in result.notes[-1]
    for last, cause in (("other", "has 3"), (None, "row 59"), (np.nan, "row 59")):
        with pytest.raises(mpiamp.InputError, match=cause):
            mpiamp.solve(A, [*words[:-1], last], loss="logistic")


def test_ranks_agree_on_classes_that_not_all_of_them_hold():
    held = [["pure"], [], ["adulterated", "pure"]]
    assert on_threads(3, lambda world: _classes(held[world.rank], world)) == [("adulterated", "pure")] * 3
