"""The tasks of a user's task file."""
