"""Data parallelism: summing gradients over contexts and MPI ranks, with or without compression."""
