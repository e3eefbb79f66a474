"""Compares the outputs of systems on a test set: scores, their significance, and the errors behind them."""
