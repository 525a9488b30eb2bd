"""Errors, limits, criteria, threads and small matrix functions."""
