"""What one process has: cores, memory, threads and the native kernels. Nothing here knows of ranks."""
