"""Robots that come with vmpo. Each is a `vmpo.Task` and its model, written as a user would write them."""
