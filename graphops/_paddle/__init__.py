"""Paddle's conventions, and the place that runs its kernels. Only `device` imports Paddle."""
