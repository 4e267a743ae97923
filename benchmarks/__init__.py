"""Speed, as a ratio to peers in one run at equal achieved error. See `docs/performance.md`."""
