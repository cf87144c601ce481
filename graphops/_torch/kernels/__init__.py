"""Checking a PyTorch kernel against a PyTorch reference, with no op declared."""
