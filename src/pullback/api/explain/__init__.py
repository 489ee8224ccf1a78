"""What ran, in which form, and what it keeps for the reverse pass, line by line."""
