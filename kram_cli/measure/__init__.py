"""Leakage, neighbours and fairness, measured on arrays."""
