"""Makes derivative code: static adjoints from the IR, and the dynamic form from source."""
