"""Clients of a server. `flows` holds the logic, which `blocking` and `awaitable` only drive."""
