"""Removal of tokens, and the scores built on it."""
