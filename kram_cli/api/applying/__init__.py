"""Applying a model to stored rows: the work of `kram apply`."""
