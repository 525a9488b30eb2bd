"""Remove a concept from embeddings, and measure what is left."""

__version__ = "0.1.0"
