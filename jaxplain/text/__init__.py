"""Encoding, words and offsets."""
