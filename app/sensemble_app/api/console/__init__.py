"""The console in the browser: its pages, and the routes that only they use."""
