"""Mixed-effects fits: `fit` is the analysis, and each other module one layer below it."""
