"""What to try: the shapes, attributes and values of an op's generated cases."""
