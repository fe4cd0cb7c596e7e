"""OpenAI's published Graphwalks."""
