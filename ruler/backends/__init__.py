"""Prompt -> reply, over HTTP or in this process."""
