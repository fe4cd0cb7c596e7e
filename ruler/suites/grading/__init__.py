"""Grades an answer to a question about documents, as far as rules can."""
