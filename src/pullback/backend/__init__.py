"""The two printers of the IR."""
