"""Fitting an eraser, choosing its strength, and checking it on rows that it did not train on."""
