"""Checking a place's kernels on the calls that a model makes."""
