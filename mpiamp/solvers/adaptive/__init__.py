"""The default for structured A: ridge regression and the lasso under variances that are learned from x."""
