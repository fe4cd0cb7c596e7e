"""What `ruler doctor` asks, and what it concludes. Nothing here sends a request or builds a prompt."""
