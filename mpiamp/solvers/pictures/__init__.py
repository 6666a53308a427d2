"""Solvers for an x that is a picture or a volume: a learned prior, plug-in denoisers and total variation."""
