def attempt(level, site, frame):
    return None
