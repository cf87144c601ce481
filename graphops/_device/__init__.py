"""Places whose kernels someone else wrote, one for each op and dtype."""
