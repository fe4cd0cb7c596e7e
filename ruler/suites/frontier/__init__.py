"""The suite frontier: generated tasks that need more than one look-up, with several questions on each context."""
