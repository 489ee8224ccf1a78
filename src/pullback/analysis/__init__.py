"""Facts about the IR: what is needed, what is active, and what shares memory."""
