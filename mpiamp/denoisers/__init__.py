"""Models of x. Nothing here communicates."""
