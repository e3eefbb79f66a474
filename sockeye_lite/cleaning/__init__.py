"""Finds the pairs of a parallel corpus that would harm training. What is normal is learned from the corpus."""
