"""Stored results on their way out: as streams, and as pictures."""
