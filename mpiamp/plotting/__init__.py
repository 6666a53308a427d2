"""Figures of results and of experiments, through matplotlib."""
