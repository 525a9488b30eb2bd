"""Vectors and their labels as a checked `Dataset`, and the ways to split one."""
