"""Environments: reading their spaces, making them, and stepping them in groups."""
