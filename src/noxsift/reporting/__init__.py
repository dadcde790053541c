"""Presents results: a view builds blocks from a result, and a renderer formats them."""
