"""Which modules of rules to load once the user's program has imported the module that they are about.

They load in this order, and only as far as the functions met so far require, so the common ones come first.
"""

TOPICS: dict[str, tuple[str, ...]] = {
    "builtins": ("python",),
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
    "collections": ("containers",),
    "pullback": ("own",),
    "logging": ("logs",),
    "numpy.random": ("draws", "shuffles"),
    "numpy.testing": ("assertions",),
    # Linear algebra, transforms and polynomials.
    "numpy.linalg": ("products", "linalg", "norms", "decompositions", "polynomials"),
    "numpy.fft": ("fourier",),
    "numpy.polynomial": ("series",),
    # SciPy.
    "scipy.interpolate": ("scipy.piecewise", "scipy.splines"),
    "scipy.integrate": ("scipy.quadrature", ".implicit.odes", ".implicit.integrals"),
    "scipy.optimize": (".implicit.roots",),
    "scipy.optimize.elementwise": (".implicit.elementwise_roots",),
    "scipy.sparse": ("scipy.sparse_structure", "scipy.sparse_arithmetic"),
    "scipy.sparse.linalg": ("scipy.sparse_solvers",),
    "scipy.stats": ("scipy.distributions", "scipy.summaries", "scipy.multivariate"),
    "scipy.signal": ("scipy.convolutions", "scipy.filters"),
    "scipy.ndimage": ("scipy.images", "scipy.smoothing"),
    "scipy.spatial.distance": ("scipy.distances",),
    "scipy.special": ("scipy.special", "scipy.gamma", "scipy.incomplete", "scipy.bessel", "scipy.softmax"),
    "scipy.fft": ("scipy.fourier", "scipy.cosine"),
    "scipy.linalg": ("scipy.solvers", "scipy.decompositions", "scipy.matrix_functions", "scipy.structured"),
}
