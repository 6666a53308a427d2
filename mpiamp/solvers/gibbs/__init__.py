"""Posterior sampling under a learned mixture prior."""
