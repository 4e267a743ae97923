"""What the service remembers: records in a database, and arrays in files beside it."""
