"""HDF5, and the formats that are built on it."""
