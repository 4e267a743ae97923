"""Running jobs: a dispatcher cuts them into chunks, and an executor runs those in workers."""
