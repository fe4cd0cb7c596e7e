"""Step 5. Verdicts become text, Markdown, JSON, CSV, HTML and data frames."""
