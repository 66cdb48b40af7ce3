"""Giving parts of a model the values that they have on another input, and measuring the effect."""
