"""Declarations: what an op is, parsed once into records that every later stage trusts."""
