"""The text that `source` and `export` give: code that is made to be read, and that runs alone."""
