"""Posterior sampling on panels of correlated columns: all panels at once within AMP, or one after another."""
