"""The right values of a graph, their bounds, and comparing an array with them."""
