"""The default method, which tries the others in turn."""
