"""Checking ops and kernels."""
