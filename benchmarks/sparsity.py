"""Sparse Jacobians and a sparse Hessian, beside asdex and CasADi. A first call includes finding the pattern."""

import functools

import numpy as np
import scipy.sparse
from beside import compare, jax64
from measure import peak_bytes, time_calls

import pullback

RNG = np.random.default_rng(0)
SIDE, MESH, CAMERAS, POINTS, VIEWS = 300, 100, 50, 8000, 4


def stencil(x, np=np):
    u = np.pad(x.reshape(-1, SIDE), 1)
    inner = u[1:-1, 1:-1]
    return (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner + 1e-3 * np.exp(inner)).ravel()


def stencil_in_casadi(x, ca):
    # CasADi's matrices go by columns, and the stencil is the same when it is transposed.
    inner = ca.reshape(x, SIDE, SIDE)
    u = ca.horzcat(ca.DM(SIDE + 2, 1), ca.vertcat(ca.DM(1, SIDE), inner, ca.DM(1, SIDE)), ca.DM(SIDE + 2, 1))
    return ca.vec(u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner + 1e-3 * ca.exp(inner))


def surface(x, np=np):
    u = x.reshape(-1, SIDE)
    return np.sum(np.sqrt(1 + (u[1:, :-1] - u[:-1, :-1]) ** 2 + (u[:-1, 1:] - u[:-1, :-1]) ** 2))


def surface_in_casadi(x, ca):
    u = ca.reshape(x, SIDE, SIDE)
    return ca.sum1(ca.vec(ca.sqrt(1 + (u[1:, :-1] - u[:-1, :-1]) ** 2 + (u[:-1, 1:] - u[:-1, :-1]) ** 2)))


def mesh():
    corner = np.arange((MESH + 1) ** 2).reshape(MESH + 1, -1)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack([corner + np.array([0, MESH + 1, 1]), corner + np.array([1, MESH + 1, MESH + 2])])
    return np.indices((MESH + 1,) * 2).reshape(2, -1).T + RNG.uniform(-0.2, 0.2, ((MESH + 1) ** 2, 2)), triangles


NODES, TRIANGLES = mesh()


def assembled(u, triangles=TRIANGLES):
    """Nonlinear diffusion on linear triangles."""
    r = np.zeros(len(u))
    for nodes in triangles:
        x, y, local = NODES[nodes, 0], NODES[nodes, 1], u[nodes]
        slopes = np.array([[y[1] - y[2], y[2] - y[0], y[0] - y[1]], [x[2] - x[1], x[0] - x[2], x[1] - x[0]]])
        area = (x @ slopes[0]) / 2
        r[nodes] += (1 + np.mean(local) ** 2) * (slopes.T @ (slopes @ local)) / (4 * area)
    return r


def element_forces(local):
    """For all elements at once, from the vector of each corner's values."""
    x, y = NODES[TRIANGLES].T
    slopes = [np.roll(y, -1, 0) - np.roll(y, -2, 0), np.roll(x, -2, 0) - np.roll(x, -1, 0)]
    scale = (1 + (sum(local) / 3) ** 2) / (2 * np.sum(x * slopes[0], 0))
    along = [sum(local[at] * slope[at] for at in range(3)) for slope in slopes]
    return [scale * (along[0] * slopes[0][at] + along[1] * slopes[1][at]) for at in range(3)]


def assembled_in_jax(u, np):
    return np.zeros(len(u)).at[TRIANGLES.T].add(np.stack(element_forces([u[each] for each in TRIANGLES.T])))


def assembled_in_casadi(u, ca):
    corners = TRIANGLES.T.ravel()
    scatter = scipy.sparse.csc_matrix((np.ones(corners.size), (corners, np.arange(corners.size))))
    return ca.mtimes(ca.DM(scatter), ca.vertcat(*element_forces([u[each.tolist()] for each in TRIANGLES.T])))


SEEN_BY = np.concatenate([RNG.choice(CAMERAS, VIEWS, replace=False) for _ in range(POINTS)])
SEEN = np.repeat(np.arange(POINTS), VIEWS)
PIXELS = RNG.normal(size=(len(SEEN), 2))


def reprojection(x, np=np):
    """As in the bundle adjustment of SciPy's cookbook."""
    count = (len(x) - 9 * CAMERAS) // 3 * VIEWS
    cameras, points = x[: 9 * CAMERAS].reshape(-1, 9)[SEEN_BY[:count]], x[9 * CAMERAS :].reshape(-1, 3)[SEEN[:count]]
    angle = np.sqrt(np.sum(cameras[:, :3] ** 2, axis=1))[:, None]
    axis = cameras[:, :3] / angle
    along = np.sum(points * axis, axis=1)[:, None]
    moved = np.cos(angle) * points + np.sin(angle) * np.cross(axis, points) + along * (1 - np.cos(angle)) * axis
    moved = moved + cameras[:, 3:6]
    flat = -moved[:, :2] / moved[:, 2:]
    n = np.sum(flat**2, axis=1)
    return (flat * (cameras[:, 6] * (1 + cameras[:, 7] * n + cameras[:, 8] * n**2))[:, None] - PIXELS[:count]).ravel()


def reprojection_in_casadi(x, ca):
    camera, point = ca.SX.sym("camera", 9), ca.SX.sym("point", 3)
    axis = camera[:3] / (angle := ca.norm_2(camera[:3]))
    moved = (
        ca.cos(angle) * point + ca.sin(angle) * ca.cross(axis, point) + ca.dot(point, axis) * (1 - ca.cos(angle)) * axis
    )
    moved = moved + camera[3:6]
    n = ca.sumsqr(flat := -moved[:2] / moved[2])
    project = ca.Function("project", [camera, point], [flat * camera[6] * (1 + camera[7] * n + camera[8] * n**2)])
    cameras, points = ca.reshape(x[: 9 * CAMERAS], 9, -1), ca.reshape(x[9 * CAMERAS :], 3, -1)
    return ca.vec(project.map(len(SEEN))(cameras[:, SEEN_BY.tolist()], points[:, SEEN.tolist()]) - PIXELS.T)


def setups(kind, f, in_casadi, x, in_jax=None):
    """The peers' results stay in their own formats. CasADi's goes to a buffer, which saves converting its arguments."""
    vector = RNG.normal(size=len(x))

    # Left to choose, asdex first colours the rows as well, which takes minutes for the bundle.
    options = {"mode": "fwd"} if kind == "jacobian" else {}

    def with_asdex():
        jax = jax64()
        import asdex

        made = jax.jit(getattr(asdex, kind)(functools.partial(in_jax or f, np=jax.numpy), x, **options))
        return lambda x: jax.block_until_ready(made(x)), (jax.device_put(x),), lambda found: np.asarray(found @ vector)

    def with_casadi():
        import casadi as ca

        y = in_casadi(symbol := ca.MX.sym("x", len(x)), ca)
        made = ca.Function("f", [symbol], [ca.jacobian(y, symbol) if kind == "jacobian" else ca.hessian(y, symbol)[0]])
        (buffer, evaluate), entries, pattern = made.buffer(), np.empty(made.nnz_out(0)), made.sparsity_out(0)
        buffer.set_arg(0, memoryview(x))
        buffer.set_res(0, memoryview(entries))

        def product(_, alive=(made, buffer)):
            return scipy.sparse.csc_array((entries, pattern.row(), pattern.colind()), pattern.shape) @ vector

        return evaluate, (), product

    return {
        "pullback": lambda: (getattr(pullback, kind)(f, sparse=True), (x,), lambda found: found @ vector),
        "asdex": with_asdex,
        "casadi": with_casadi,
    }


GRID = RNG.normal(size=SIDE * SIDE)
SCENE = np.append(RNG.normal(size=(CAMERAS, 9)) / 3 + 8 * np.eye(9)[5], RNG.normal(size=3 * POINTS))
WORKLOADS = {
    "stencil": setups("jacobian", stencil, stencil_in_casadi, GRID),
    "finite_elements": setups(
        "jacobian", assembled, assembled_in_casadi, RNG.normal(size=len(NODES)), assembled_in_jax
    ),
    "bundle": setups("jacobian", reprojection, reprojection_in_casadi, SCENE),
    "hessian": setups("hessian", surface, surface_in_casadi, GRID),
}


def part_of_mesh(share):
    triangles = TRIANGLES[TRIANGLES.max(1) < len(NODES) * share]
    return RNG.normal(size=triangles.max() + 1), triangles


# For each workload, its arguments at a share of the full size.
PARTS = {
    "stencil": (pullback.jacobian, stencil, lambda share: (GRID[: SIDE * int(SIDE * share)],)),
    "finite_elements": (pullback.jacobian, assembled, part_of_mesh),
    "bundle": (pullback.jacobian, reprojection, lambda share: (SCENE[: 9 * CAMERAS + 3 * int(POINTS * share)],)),
    "hessian": (pullback.hessian, surface, lambda share: (GRID[: SIDE * int(SIDE * share)],)),
}


def report_patterns(names):
    """A new derivative has no pattern yet. Its first call finds and colours that, and fills in the matrix.

    Compiling is left out here, since it does not grow with the size. The first calls above include it.
    """
    print(f"Finding the pattern\n{'':16}{'non-zeros':>10}{'time':>10}{'peak memory':>14}{'for each non-zero':>24}")
    for name in names or PARTS:
        derivative, f, arguments = PARTS[name]
        for args in map(arguments, (1 / 4, 1 / 2, 1)):
            count = derivative(f, sparse=True)(*args).nnz
            seconds = time_calls(derivative(f, sparse=True), [args])
            size = peak_bytes(derivative(f, sparse=True), args)
            each = f"{1e6 * seconds / count:10.2f} us{size / count:9.0f} B"
            print(f"{name:16}{count:10}{seconds:8.2f} s{size / 1e6:11.1f} MB{each}", flush=True)


if __name__ == "__main__":
    report_patterns(compare({"Sparse matrices": WORKLOADS}, __doc__))
