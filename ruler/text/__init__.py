"""Tokenizers, token counting, chat templates and the corpora."""
