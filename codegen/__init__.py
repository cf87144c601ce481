"""From the primitive IR to compiled kernels: `schedule` plans them, and a target renders them."""
