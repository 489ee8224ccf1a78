"""SciPy's compiled searches, filters and interpolators, whose derivatives come from the indices that they choose."""

import itertools

import numpy as np
import pytest
from slopes_kit import programs

import pullback
from pullback.primitives.samples import real, uniform

pytest.importorskip("scipy")
from scipy import interpolate, ndimage, optimize, signal, sparse, spatial
from scipy.cluster import vq
from scipy.sparse import csgraph

from pullback.primitives.scipy import ranks, resampling
from pullback.primitives.scipy.images import PADDING

X, STEPS, SITES = uniform(0.1, 1, 24), np.arange(6.0), uniform(0, 1, 12, 2)
CROSS = ndimage.generate_binary_structure(2, 1)
MASK = np.array([[0, 1, 0, 0], [0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]])


@pytest.fixture(autouse=True)
def dynamic(use_form):
    use_form("dynamic")


def loss_of(f):
    def loss(x):
        found = f(x, x.reshape(4, 6), x.reshape(12, 2))
        flat = np.concatenate([np.ravel(each) for each in (found if isinstance(found, tuple) else [found])])
        flat = flat[np.isfinite(flat)]
        return np.sum(np.sin(np.real(flat) + 2 * np.imag(flat) + np.arange(len(flat))))

    return loss


def check(f, second=True):
    loss, v = loss_of(f), real(24, seed=1)
    value, gradient = pullback.value_and_grad(loss)(X.copy())
    assert value == pytest.approx(loss(X.copy()), rel=1e-12) and gradient.any()
    assert gradient @ v == pytest.approx((loss(X + 1e-6 * v) - loss(X - 1e-6 * v)) / 2e-6, rel=1e-5)
    if second:
        assert pullback.pushforward(loss, (X.copy(),), (v,))[1] == pytest.approx(gradient @ v, rel=1e-9)
        change = (pullback.grad(loss)(X + 1e-6 * v) - pullback.grad(loss)(X - 1e-6 * v)) / 2e-6
        np.testing.assert_allclose(pullback.hvp(loss)(X.copy(), v), change, rtol=1e-4, atol=1e-6 * abs(change).max())


def attributes(owner, names):
    return tuple(getattr(owner, name) for name in names.split())


def in_place(function, image, *args):
    image = 2 * image
    function(image, *args, output=image)
    return image


@programs(
    {
        "every_property": lambda x, m, p: tuple(
            signal.find_peaks(x, x[0] / 9, 0, 2, 0.05, 0.5, 7, x[1], 1)[1].values()
        ),
        "at_the_bases": lambda x, m, p: signal.peak_widths(x, signal.find_peaks(x)[0], 1.0),
        "given_prominences": lambda x, m, p: signal.peak_widths(
            x, peaks := signal.argrelmax(x)[0], 0.4, (x[peaks] / 2, *signal.peak_prominences(x, peaks)[1:])
        ),
        "no_peaks": lambda x, m, p: (x, signal.find_peaks(np.sort(x), width=1)[1]["widths"]),
        "plateaus": lambda x, m, p: signal.find_peaks(np.repeat(x, 3), width=1)[1]["widths"],
    }
)
def test_peaks(f):
    check(f)


def test_a_width_moves_when_its_height_is_that_of_a_sample():
    def width(x):
        return signal.peak_widths(x, [2])[0][0]

    slopes = pullback.grad(width)(np.array([0.0, 1, 2, 1, 0]))
    np.testing.assert_allclose(slopes, [-0.5, 1, -1, 1, -0.5])


@programs(
    {
        "medfilt": lambda x, m, p: (
            signal.medfilt(x - 0.5, 5),
            signal.medfilt2d(m - 0.5),
            signal.order_filter(m, CROSS, 3),
        ),
        "median_fill": lambda x, m, p: ndimage.median_filter(m, None, CROSS, None, "constant", x[0] / 2),
        "percentile": lambda x, m, p: ndimage.percentile_filter(m, -20, 4, mode="mirror", origin=1, axes=0),
        "modes": lambda x, m, p: ndimage.maximum_filter(m, (2, 5), mode=("wrap", "constant"), cval=x[0], axes=(1, 0)),
        "footprint": lambda x, m, p: ndimage.minimum_filter(m, footprint=MASK, origin=(1, -1), mode="nearest"),
        "in_place": lambda x, m, p: (in_place(ndimage.minimum_filter1d, m, 9), in_place(ndimage.median_filter, m, 2)),
        "opening": lambda x, m, p: (ndimage.white_tophat(m, 3), ndimage.morphological_gradient(m, (2, 3))),
        "structure": lambda x, m, p: ndimage.grey_closing(m, structure=m[:2, :3] ** 2),
    }
)
def test_rank_filters(f):
    check(f)


@pytest.mark.parametrize(
    ("f", "slopes"),
    [
        (lambda x: ndimage.maximum_filter(x, 3)[0], [1 / 2, 1 / 2, 0]),
        (lambda x: ndimage.minimum_filter(x, 7, mode="nearest")[0], [1 / 3, 1 / 3, 1 / 3]),
        (lambda x: ndimage.maximum_filter1d(x, 5, mode="constant", cval=1)[0], [1 / 4, 1 / 4, 1 / 4]),
        (lambda x: ndimage.median_filter(x, 3, mode="mirror")[0], [0, 1, 0]),
        (lambda x: ndimage.median_filter(x, 3)[1] - np.median(x), [0, 0, 0]),
    ],
)
def test_ties_in_windows(f, slopes, monkeypatch):
    monkeypatch.setattr(ranks, "_BATCH", 4)
    np.testing.assert_allclose(pullback.grad(f)(np.ones(3)), slopes)


@pytest.mark.parametrize("mode", PADDING)
def test_the_resampling_formulas_match(mode):
    points = np.hstack([uniform(-20, 20, 2, 50), np.round(uniform(-20, 20, 2, 50)) / 2])
    for shape, order, prefilter in itertools.product([(1, 2), (4, 5)], range(6), (True, False)):
        options = {"order": order, "mode": mode, "cval": 0.7, "prefilter": prefilter}
        for name, where in [("map_coordinates", points), ("shift", 1.5), ("zoom", 1.7), ("affine_transform", [2, 0.3])]:
            ours, theirs = (getattr(module, name)(real(*shape), where, **options) for module in (resampling, ndimage))
            np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(("mode", "n"), list(itertools.product(PADDING, (2, 33))))
def test_the_spline_filter_is_transposed_exactly(mode, n):
    _, back = pullback.pullback(lambda x: ndimage.spline_filter1d(x, 5, mode=mode), np.ones((n, n)))
    np.testing.assert_allclose(back(np.eye(n))[0], ndimage.spline_filter1d(np.eye(n), 5, 0, mode=mode), atol=1e-13)


@pytest.mark.parametrize(("order", "mode"), list(zip(itertools.cycle([1, 2, 3, 4, 5, 0]), PADDING)))
def test_map_coordinates(order, mode):
    check(lambda x, m, p: ndimage.map_coordinates(m, 9 * p.T - 3, None, order, mode, x[0]))


@programs(
    {
        "shift": lambda x, m, p: in_place(ndimage.shift, m + 1j * m**2, x[:2]),
        "zoom": lambda x, m, p: ndimage.zoom(m, (1.6, 0.7), mode="grid-constant", cval=x[0], grid_mode=True),
        "rotate": lambda x, m, p: ndimage.rotate(x.reshape(2, 3, 4), 40 * x[0], (2, 1), order=2, mode="reflect"),
        "homogeneous": lambda x, m, p: ndimage.affine_transform(m, m[:2, :3], output_shape=(3, 2), order=1),
        "diagonal": lambda x, m, p: ndimage.affine_transform(MASK, x[:2], x[2], output=float),
    }
)
def test_resampling(f):
    check(f)


@pytest.mark.parametrize("mode", ["constant", "nearest", "wrap"])
def test_the_ends_of_an_image_have_the_slopes_inside_it(mode):
    slopes = pullback.grad(lambda at: ndimage.map_coordinates([1.0, 2, 5], [at], order=1, mode=mode).sum())
    np.testing.assert_allclose(slopes(np.array([0.0, 2])), [1, 3])


HULL = "points vertices simplices volume area equations min_bound max_bound"


@programs(
    {
        "polygon": lambda x, m, p: attributes(spatial.ConvexHull(p), HULL),
        "polytope": lambda x, m, p: attributes(spatial.ConvexHull(x.reshape(6, 4)), "volume area"),
        "box": lambda x, m, p: spatial.ConvexHull(np.indices((2, 2, 2)).reshape(3, 8).T * x[:3]).area,
        "mesh": lambda x, m, p: attributes(spatial.Delaunay(p), "points simplices convex_hull vertex_to_simplex"),
        "barycentric": lambda x, m, p: np.arctan(spatial.Delaunay(p).transform),
        "hausdorff": lambda x, m, p: spatial.distance.directed_hausdorff(p, p**2, 3),
        "codes": lambda x, m, p: vq.vq(p, p[:3] + 0.1),
        "linear": lambda x, m, p: interpolate.LinearNDInterpolator(p, p**2, x[0], True)(m[0][:, None], m[1]),
        "on_a_mesh": lambda x, m, p: interpolate.LinearNDInterpolator(spatial.Delaunay(p), 1j * x[:12])(SITES),
        "one_point": lambda x, m, p: interpolate.griddata(p, x[:12], (x[0] / 9 + 0.5, 0.5), rescale=True),
        "fixed_sites": lambda x, m, p: interpolate.griddata(tuple(SITES.T), x[:12], (m[0], m[1])),
        "nearest": lambda x, m, p: interpolate.NearestNDInterpolator(p, p, True)(SITES, distance_upper_bound=0.2),
        "smoothed": lambda x, m, p: interpolate.RBFInterpolator(p, p**3, smoothing=x[:12], degree=2)(SITES * x[0]),
        "fixed_radial": lambda x, m, p: interpolate.RBFInterpolator(SITES, SITES[:, 0] ** 2)(p),
    }
)
def test_geometry(f):
    check(f)


@pytest.mark.parametrize(
    "kernel", ["gaussian", "multiquadric", "inverse_multiquadric", "inverse_quadratic", "linear", "cubic", "quintic"]
)
def test_radial_kernels(kernel):
    check(lambda x, m, p: interpolate.RBFInterpolator(p, x[:12], None, 0.1, kernel, 3 * x[0])(SITES), second=False)


def edges(x):
    return sparse.coo_array((x[:7], tuple(np.int32([[0, 1, 1, 2, 3, 0, 2], [1, 2, 0, 3, 4, 1, 4]]))), (6, 6))


@programs(
    {
        "missing_edges": lambda x, m, p: csgraph.shortest_path(m[:, :4] * MASK, "FW", True, True),
        "symmetric": lambda x, m, p: csgraph.floyd_warshall(spatial.distance.cdist(p, p) ** 2, False),
        "one_source": lambda x, m, p: csgraph.dijkstra(edges(x), False, 4, limit=1.5),
        "nearest_source": lambda x, m, p: csgraph.dijkstra(edges(x).tocsc(), indices=[0, 3], min_only=True),
        "negative": lambda x, m, p: (csgraph.bellman_ford(g := np.triu(m[:, :4] - 0.6, 1)), csgraph.johnson(g)),
        "chain": lambda x, m, p: csgraph.shortest_path(np.diag(x, 1), indices=[[0], [3]]),
        "trees": lambda x, m, p: tuple(csgraph.minimum_spanning_tree(g).toarray() for g in (edges(x), m[:, :4])),
        "integers": lambda x, m, p: (
            csgraph.connected_components(edges(x))[1] * csgraph.shortest_path(edges(x), unweighted=True).clip(0, 9)
            + m[0]
        ),
    }
)
def test_graphs(f):
    check(f)


def test_the_two_weights_of_an_edge_share_a_tie():
    slopes = pullback.grad(lambda w: csgraph.dijkstra(w, False)[0, 1])(1 - np.eye(2))
    np.testing.assert_array_equal(slopes, [[0, 0.5], [0.5, 0]])


@programs(
    {
        "splrep": lambda x, m, p: interpolate.splev(5 * x, interpolate.splrep(STEPS + m[0] / 2, m[1], m[2], k=4, s=0)),
        "curve": lambda x, m, p: (
            (curve := interpolate.UnivariateSpline(STEPS + m[0] / 2, m[1], s=0))(5 * x),
            *(curve.get_coeffs(), curve.get_knots(), curve.derivative()(2.5)),
        ),
        "through": lambda x, m, p: interpolate.InterpolatedUnivariateSpline(STEPS, m[1], k=2, ext=3)(7 * x),
        "surface": lambda x, m, p: (
            (surface := interpolate.RectBivariateSpline(STEPS[:4], STEPS + m[0] / 2, m, kx=2))(np.sort(4 * x), 2.5),
            surface.ev(4 * m[0], 6 * m[1], 1, 1),
        ),
        "at_a_node": lambda x, m, p: interpolate.BarycentricInterpolator(STEPS, m, 1)(x[:3] - X[:3] + [2, 2.5, 0]),
        "slope_at_a_node": lambda x, m, p: interpolate.BarycentricInterpolator(STEPS, m[1]).derivative(x[0] - X[0]),
        "moving_nodes": lambda x, m, p: interpolate.BarycentricInterpolator(STEPS + m[0] / 2, m[1]).derivative(x),
        "resample_poly": lambda x, m, p: (
            signal.resample_poly(m, 2, 3, 1, padtype="mean"),
            signal.decimate(x, 2, 4, "fir"),
        ),
        "upfirdn": lambda x, m, p: tuple(
            signal.upfirdn(1j * x[:9], m, 2, 3, 0, mode) for mode in ("symmetric", "reflect", "edge", "wrap")
        ),
        "isotonic": lambda x, m, p: attributes(optimize.isotonic_regression(x, weights=x[::-1]), "x weights"),
    }
)
def test_fits(f):
    check(f)


@programs(
    {
        "peaks": lambda x, m, p: signal.find_peaks(x, width=0)[1]["widths"],
        "ranks": lambda x, m, p: (ndimage.median_filter(m, 3), ndimage.maximum_filter(m, 3, mode="constant", cval=0.7)),
        "resampling": lambda x, m, p: ndimage.map_coordinates(m, 3 * p.T),
        "geometry": lambda x, m, p: (spatial.ConvexHull(p).area, vq.vq(p, p[:3] / 2)[1]),
        "graphs": lambda x, m, p: csgraph.dijkstra(edges(x)),
        "surface": lambda x, m, p: interpolate.RectBivariateSpline(STEPS[:4], STEPS, m)(x[0], x[1]),
    }
)
def test_single_precision(f):
    slopes = pullback.grad(loss_of(f))
    np.testing.assert_allclose(slopes(X.astype(np.float32)), slopes(X).astype(np.float32), 1e-3, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x, m, p: ndimage.grey_dilation(MASK, structure=m[:2, :3], output=float), "integers"),
        (lambda x, m, p: spatial.Delaunay(p).equations, "paraboloid"),
        (lambda x, m, p: spatial.Delaunay(p).paraboloid_scale, "paraboloid"),
        (lambda x, m, p: spatial.Delaunay(p).plane_distance(SITES), "plane_distance"),
        (lambda x, m, p: spatial.ConvexHull(p, qhull_options="QbB").volume, "qhull_options"),
        (lambda x, m, p: spatial.ConvexHull(np.indices([2] * 4).reshape(4, 16).T * x[:4]).volume, "no area"),
        (lambda x, m, p: spatial.ConvexHull(p, True).add_points(SITES), "add_points"),
        (lambda x, m, p: interpolate.griddata(SITES, x[:12], SITES, "cubic"), "cubic"),
        (lambda x, m, p: interpolate.CloughTocher2DInterpolator(SITES, X[:12])(p), "CloughTocher"),
        (lambda x, m, p: interpolate.RBFInterpolator(SITES, x[:12], 5)(SITES), "neighbors"),
        (lambda x, m, p: csgraph.dijkstra(sparse.csr_array(m[:, :4] * MASK)), "stores a zero"),
        (lambda x, m, p: csgraph.connected_components(sparse.csr_array(m[:, :4] * MASK))[1], "stores a zero"),
        (lambda x, m, p: csgraph.floyd_warshall(m[:, :4], overwrite=True), "overwrite"),
        (lambda x, m, p: interpolate.UnivariateSpline(STEPS, m[0])(1.5), "smoothing"),
        (lambda x, m, p: interpolate.UnivariateSpline(STEPS, m[0], s=0).integral(0, 1), "splint"),
        (lambda x, m, p: interpolate.splrep(STEPS, m[0], m[1])[1], "smoothing"),
        (lambda x, m, p: interpolate.splrep(STEPS, m[0], per=True)[1], "per"),
        (lambda x, m, p: signal.upfirdn([1, 2], x, mode="smooth"), "mode"),
    ],
)
def test_refusals(f, words):
    with pytest.raises(pullback.DifferentiationError, match=words):
        pullback.grad(loss_of(f))(X.copy())
