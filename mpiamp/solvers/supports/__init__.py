"""Searching and sampling supports, on a matrix that is small enough for one rank to hold."""
