"""One rank's block of A. Nothing here communicates."""
