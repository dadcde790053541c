"""One module per input format, and the parsers that they share."""
