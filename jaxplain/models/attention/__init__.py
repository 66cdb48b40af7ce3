"""Attention: whole for short rows, and a tile at a time for long ones."""
