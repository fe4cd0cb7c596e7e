"""The suite documents: a user's own questions, asked over their own files."""
