"""The posterior over supports, and the search for the sparsest x, on an A that is small enough to gather."""
