"""Data swapping: rows trade vectors, so that the vectors are independent of the labels."""
