"""Running one call of an op at a place, and judging what it gives."""
