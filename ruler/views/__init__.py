"""Views of a report or a comparison: terminal, Markdown, JSON, CSV and HTML."""
