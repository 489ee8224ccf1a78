"""Which modules of rules to load once the user's program has imported the module that they are about.

They load in this order, and only as far as the functions met so far require, so the common ones come first.
"""

TOPICS: dict[str, tuple[str, ...]] = {
    "builtins": ("python.builtins",),
    # Elementwise functions, reductions, scans and statistics.
    "math": (
        "numpy.elementwise",
        "numpy.elementary",
        "numpy.piecewise",
        "numpy.reductions",
        "numpy.moments",
        "numpy.scans",
        "numpy.ordering",
        "numpy.ufuncs",
        "numpy.calculus",
        "numpy.histograms",
        "numpy.vectorising",
    ),
    "statistics": ("python.statistics",),
    # Making, rearranging and writing arrays.
    "numpy": (
        "numpy.conversions",
        "numpy.construction",
        "numpy.shapes",
        "numpy.repeats",
        "numpy.joins",
        "numpy.picking",
        "numpy.writes",
        "numpy.constants",
        "numpy.array_iterators",
        "numpy.refused",
        "numpy.retired",
    ),
    "collections": ("python.containers",),
    "pullback": ("own",),
    "logging": ("python.logs",),
    "random": ("python.draws",),
    "numpy.random": ("numpy.draws", "numpy.shuffles"),
    "numpy.testing": ("numpy.assertions",),
    # Linear algebra, transforms and polynomials.
    "numpy.linalg": ("numpy.products", "numpy.linalg", "numpy.norms", "numpy.decompositions", "numpy.polynomials"),
    "numpy.fft": ("numpy.fourier",),
    "numpy.polynomial": ("numpy.series",),
    # SciPy.
    "scipy.interpolate": ("scipy.usual_interpolators", "scipy.fitpack", "scipy.scattered"),
    "scipy.integrate": ("scipy.quadrature", ".implicit.odes", ".implicit.integrals"),
    "scipy.optimize": (".implicit.minimisers", ".implicit.roots", ".implicit.fits", "scipy.isotonic"),
    "scipy.optimize.elementwise": (".implicit.elementwise_roots",),
    "scipy.sparse": ("scipy.usual_sparse",),
    "scipy.stats": (
        "scipy.usual_distributions",
        "scipy.usual_multivariate",
        "scipy.usual_summaries",
        ".implicit.likelihoods",
    ),
    "scipy.sparse.linalg": ("scipy.sparse_solvers", ".implicit.krylov"),
    "scipy.differentiate": (".implicit.differences",),
    "scipy.signal": ("scipy.convolutions", "scipy.filters", "scipy.peaks"),
    "scipy.ndimage": ("scipy.usual_images", "scipy.ranks", "scipy.resampling"),
    "scipy.spatial.distance": ("scipy.distances",),
    "scipy.spatial": ("scipy.hulls",),
    "scipy.cluster.vq": ("scipy.clusters",),
    "scipy.sparse.csgraph": ("scipy.graphs",),
    "scipy.special": ("scipy.special", "scipy.gamma", "scipy.incomplete", "scipy.bessel", "scipy.softmax"),
    "scipy.fft": ("scipy.fourier", "scipy.cosine"),
    "scipy.linalg": ("scipy.solvers", "scipy.decompositions", "scipy.matrix_functions", "scipy.structured"),
}
