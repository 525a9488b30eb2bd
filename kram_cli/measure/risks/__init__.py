"""The attacks that need no concept: recovering words, singling out rows and linking people."""
