"""What dynamic code calls: it tracks active values by identity and records their pullbacks on a tape."""
