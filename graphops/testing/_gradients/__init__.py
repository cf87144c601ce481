"""Finite differences, and the checks of gradient rules that use them."""
