"""Distributed linear algebra on a Problem, under either split."""
