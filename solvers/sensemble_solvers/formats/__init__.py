"""Files: each reader turns one into a spec, and each writer stores a result."""
