"""What pullback knows about functions that it does not transform. See docs/adding-a-rule.md."""
