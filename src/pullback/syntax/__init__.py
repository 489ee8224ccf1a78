"""Python source: finding it, building and printing trees, and compiling them."""
