"""Approximate message passing, under each split."""
