"""The REST service. Its process loads no compiler, and does its slow work on threads."""
