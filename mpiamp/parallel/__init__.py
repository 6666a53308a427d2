"""Ranks, threads and launchers. Nothing outside this package imports mpi4py."""
