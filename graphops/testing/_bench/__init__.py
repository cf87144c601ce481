"""Timing kernels that have passed, against others and against the device's roofline."""
