"""The attention heads that Mask-LRP keeps, and finding them on a corpus."""
