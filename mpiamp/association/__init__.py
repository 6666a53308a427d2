"""Tests each variant of a cohort against what the other chromosomes leave of a trait."""
