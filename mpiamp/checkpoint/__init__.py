"""Keeps a solve's state in a file, from which any number of ranks can go on."""
