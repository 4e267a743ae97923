"""Simulated studies: replicates, measurements with their error, and the predictive check."""
