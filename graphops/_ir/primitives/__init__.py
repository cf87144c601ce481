"""The primitives: a module for each family, with all of its rules."""
