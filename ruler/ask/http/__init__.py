"""The backend for a model behind a URL."""
