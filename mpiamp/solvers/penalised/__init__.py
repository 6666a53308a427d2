"""Convex fits that cannot diverge, tuned on held-out rows."""
