"""The service and the command line. Internal: programs import `sensemble`."""
