"""Paddle's conventions for ops and dtypes. Nothing here needs Paddle or pytest."""
