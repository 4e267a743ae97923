"""The mathematics of Sensemble. Internal: programs import `sensemble`."""

__version__ = "0.7.0"
