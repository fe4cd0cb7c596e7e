"""Task definitions, and one module a family: (arguments, random generator, token budget) -> sample."""
