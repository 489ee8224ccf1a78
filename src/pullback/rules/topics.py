"""Which modules of rules to load once the user's program has imported the module that they are about."""

TOPICS: dict[str, tuple[str, ...]] = {
    "builtins": ("python", "containers"),
    # Elementwise functions, reductions, scans and statistics.
    "math": (
        "elementwise",
        "elementary",
        "piecewise",
        "reductions",
        "moments",
        "scans",
        "ordering",
        "ufuncs",
        "calculus",
        "histograms",
        "vectorising",
    ),
    "statistics": ("python_statistics",),
    # Making, rearranging and writing arrays.
    "numpy": (
        "conversions",
        "construction",
        "shapes",
        "repeats",
        "joins",
        "picking",
        "writes",
        "constants",
        "array_iterators",
        "refused",
        "retired",
    ),
    "numpy.random": ("draws", "shuffles"),
    "numpy.testing": ("assertions",),
    # Linear algebra, transforms and polynomials.
    "numpy.linalg": ("products", "linalg", "norms", "decompositions", "polynomials"),
    "numpy.fft": ("fourier",),
    "numpy.polynomial": ("series",),
    # SciPy.
}
