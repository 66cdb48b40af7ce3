"""Experts, recurrent blocks and quantised weights."""
