"""AA-LCR, the long-context set in the index of Artificial Analysis."""
