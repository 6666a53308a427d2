"""One reader for each format. A reader lists the arrays of a file, and knows nothing of ranks."""
