"""The findings of a whole run, as HTML or JSON, from the command line or from pytest."""
