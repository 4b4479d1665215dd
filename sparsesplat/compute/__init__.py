"""What the CPU kernels are made of: vectors, a compiler front end and a thread pool."""
