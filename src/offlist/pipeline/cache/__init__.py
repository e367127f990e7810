"""Cache keys: digests of a job's code, settings and input files."""
