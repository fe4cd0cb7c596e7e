"""Token counting, corpora and wording."""
