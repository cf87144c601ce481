"""Programs: lists of ops over named variables, and the ways to build them."""
