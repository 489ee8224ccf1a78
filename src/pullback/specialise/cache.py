class Site:
    def __init__(self, region):
        pass


class statistics:
    misses = 0
