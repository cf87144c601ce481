"""Saving and loading: a Program as JSON, and its stored values as safetensors."""
