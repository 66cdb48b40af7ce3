"""From recorded results and the registries to the manual's tables and plots."""
