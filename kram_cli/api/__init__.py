"""The Python API, on arrays. The commands run the same code on what they read from files."""
