"""Packing, devices and streaming."""
