"""The server: a JSON API and a live page, around one model."""
