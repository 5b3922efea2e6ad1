"""Run jobs: locally, on Ray, or in an isolated child process."""
