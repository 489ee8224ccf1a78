"""No parameter of a library function is ignored, and none is refused at its default."""

import contextlib
import dis
import importlib
import inspect
from inspect import Parameter

import numpy as np
import pytest

from pullback.errors import DifferentiationError, describe
from pullback.primitives import arguments, missing, registry, topics
from pullback.primitives.adjoints import adjoint_of
from pullback.primitives.registry import Composite, Rule

for subject in topics.TOPICS:
    with contextlib.suppress(ImportError):
        importlib.import_module(subject)

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

# The function itself computes a rule's result. These change nothing in the derivative, whichever function has them.
IRRELEVANT_TO_ADJOINTS = {
    # The type, layout or place of the result.
    *("dtype", "casting", "copy", "subok", "device", "like", "requirements", "writeable"),
    # Axes of length one, which the shapes tell.
    "keepdims",
    # The algorithm, and checks of the operands.
    *("check_finite", "checks", "assume_unique", "workers", "optimize", "lapack_driver", "driver", "lwork", "balanced"),
}
# The others that a formula does not read, by the name of the formula.
IRRELEVANT = {
    # The result and its shape tell the adjoint all that these do.
    "vander": "N",
    "unwrap": "axis discont",
    "expand_dims": "axis",
    "squeeze": "axis",
    "squareform": "force",
    "array": "ndmax order",
    "unique": "equal_nan sorted",
    "svd": "full_matrices",
    "lambertw": "k tol",
    "partition": "kth kind order",
    "sort": "kind order stable",
    "bincount": "minlength",
    **dict.fromkeys(["convolve", "correlate", "fftconvolve"], "mode"),
    **dict.fromkeys(["fft", "ifft", "frequencies", "of_complex"], "n"),
    **dict.fromkeys(["geomspace", "logspace"], "num"),
    **dict.fromkeys(["reshape", "reshape_method", "broadcast_to"], "shape newshape"),
    "meshgrid": "sparse",
    # The result has the rank that the cutoff left.
    **dict.fromkeys(["pinv", "pinvh", "lstsq"], "rcond cond rtol atol"),
    # Only Gustafsson's method reads it, which is refused.
    "filtfilt": "irlen",
    # The layout in memory.
    **dict.fromkeys(["asarray", "astype", "copy", "einsum"], "order"),
    "full": "shape order",
    # The result is piecewise constant in these.
    "setdiff1d": "ar2",
    "copysign": "b",
    "nextafter": "towards steps",
    "bin_edges": "weights",
    # The algorithm.
    "eigh_tridiagonal": "tol",
    "solve_discrete_lyapunov": "method",
    **dict.fromkeys(["solve_toeplitz", "orthogonal_procrustes"], "check_finite"),
    # An array of floats holds nothing else to copy, and NumPy has one device.
    "deep_copy": "memo",
    **dict.fromkeys(["full_like", "from_dlpack"], "device"),
    **dict.fromkeys(["fromfunction", "fromiter"], "like"),
    "_python_number": "args",
}
# What a formula takes through `*args` or `**kwargs`, by the name of the function.
TOLERANCES = "rtol atol maxiter M callback"
WINDOWS = "size footprint output mode cval origin axes"
PATHS = "directed indices return_predecessors unweighted"
PASSED_ON = {
    # To a function that has a rule of its own, or that only moves entries.
    "as_strided": "shape strides subok writeable",
    "choose": "mode",
    "eigvalsh": "lower type check_finite subset_by_index subset_by_value driver",
    "eigvalsh_tridiagonal": "select select_range check_finite tol lapack_driver",
    "__init__": "blocksize maxprint w bbox k s ext check_finite neighbors smoothing kernel epsilon degree",
    "__call__": "allow_singular seed",
    **dict.fromkeys(["tocsr", "tocsc", "tocoo", "todia", "tobsr"], "blocksize copy"),
    "diags_array": "offsets shape format",
    "spdiags": "m n format",
    # To SciPy's own search, and by name to the formula that follows it.
    **dict.fromkeys(["median_filter", "rank_filter", "percentile_filter"], WINDOWS),
    **dict.fromkeys(["minimum_filter", "maximum_filter", "minimum_filter1d", "maximum_filter1d"], f"{WINDOWS} axis"),
    **dict.fromkeys(["grey_erosion", "grey_dilation"], f"{WINDOWS} structure"),
    **dict.fromkeys(["shortest_path", "floyd_warshall", "bellman_ford", "johnson"], f"{PATHS} method overwrite"),
    "dijkstra": f"{PATHS} limit min_only",
    **dict.fromkeys(["map_coordinates", "shift", "zoom", "affine_transform"], "order mode cval prefilter"),
    "find_peaks": "height threshold distance prominence width wlen rel_height plateau_size",
    "directed_hausdorff": "rng seed",
    # The result is made of integers.
    "connected_components": "directed connection return_labels",
    **dict.fromkeys(["breadth_first_order", "depth_first_order"], "directed return_predecessors"),
    "reverse_cuthill_mckee": "symmetric_mode",
    "maximum_bipartite_matching": "perm_type",
    # To a solver. The derivative is that of the exact solution, and what would change the equation is read or refused.
    "odeint": "Dfun col_deriv full_output ml mu rtol atol tcrit h0 hmax hmin "
    "ixpr mxstep mxhnil mxordn mxords printmessg tfirst",
    "solve_ivp": "dense_output events vectorized args",
    "quad": "epsabs epsrel limit points weight wvar wopts maxp1 limlst complex_func",
    **dict.fromkeys(["brentq", "brenth", "bisect", "ridder", "toms748"], "k xtol rtol maxiter full_output disp"),
    "newton": "tol maxiter fprime2 x1 rtol full_output disp",
    "fixed_point": "xtol maxiter method",
    "find_root": "tolerances maxiter callback",
    "fsolve": "fprime full_output col_deriv xtol maxfev band epsfcn factor diag",
    "root": "tol callback options",
    "find_minimum": "tolerances maxiter callback",
    "fmin_slsqp": "eqcons f_eqcons ieqcons f_ieqcons",
    # A bracket has no derivative.
    **dict.fromkeys(["bracket", "bracket_root", "bracket_minimum"], "args xa xb xl0 xr0 xmin xmax"),
    **dict.fromkeys(["cg", "bicg", "bicgstab", "cgs"], TOLERANCES),
    "gmres": f"{TOLERANCES} restart callback_type",
    "lgmres": f"{TOLERANCES} inner_m outer_k outer_v store_outer_Av prepend_outer_v",
    "qmr": f"{TOLERANCES} M1 M2",
    "tfqmr": f"{TOLERANCES} show",
    "gcrotmk": f"{TOLERANCES} m k CU discard_C truncate",
    **dict.fromkeys(["lsqr", "lsmr"], "btol conlim show calc_var"),
    "lobpcg": "B largest verbosityLevel retLambdaHistory retResidualNormsHistory restartControl",
    "expm_multiply": "num traceA",
    "minres": f"{TOLERANCES} shift show check",
}


# These choose how one of SciPy's solvers searches, or what it reports. They do not change the problem.
SEARCH_OPTIONS = """
Dfun M Ns T absolute_sigma acc accept accept_test accuracy alpha alphamax atol avextol brack bracket c1 c2 cache_size
callback catol check_finite col_deriv diag diff_step direc disp eps epsabs epsfcn epsilon epsrel eta f_min f_min_rtol
f_rtol f_tol factor fhess fhess_p finish fprime fprime_eqcons fprime_ieqcons ftol full_output grow_limit gtol hess
hess_inv0 hessp init initial_simplex initial_temp inner_M inner_maxiter interval iprint iter iters jac jac_sparsity
len_tol limit line_search locally_biased lsmr_maxiter lsmr_tol lsq_solver m maxCGit max_iter max_nfev max_rank maxfev
maxfun maxiter maxls messages method minimizer_kwargs mutation n niter niter_success no_local_search norm offset
options outer_k p0 pgtol polish popsize quadrature rdiff recombination reduction_method rescale restart_temp_ratio
retall rhobeg rhoend rng sampling_method scale seed stepmx stepsize stepwise_factor strategy take_step
target_accept_rate tol tol_norm tolerances tr_options tr_solver updating verbose visit vol_tol w0 workers x0 x_rtol
x_scale x_tol xrtol xtol
assume_a atol initial_step max_restarts order preserve_shape restart_every_m rtol step_direction step_factor
"""


def solver_options(entry):
    """For a rule that gets its solver's arguments as a dict: those that it looks up, and those that it need not."""
    follow = isinstance(entry, Composite) and inspect.getclosurevars(entry.body).nonlocals.get("follow")
    return [*follow.__code__.co_consts, *SEARCH_OPTIONS.split()] if follow else []


def formula_of(entry):
    return entry.adjoint if isinstance(entry, Rule) else inspect.unwrap(entry.body)


def names_read(function):
    code = function.__code__
    loads = [each.argval for each in dis.get_instructions(code) if "LOAD_FAST" in each.opname]
    return {*code.co_cellvars, *(name for each in loads for name in (each if isinstance(each, tuple) else [each]))}


def parameters_of(function):
    """Those of the library's own signature. NumPy's ufuncs have had one only since 2.4."""
    if isinstance(function, np.ufunc):
        operands = [Parameter(f"x{at}", Parameter.POSITIONAL_ONLY) for at in range(function.nin)]
        options = arguments.UFUNC_DEFAULTS.items()
        return operands + [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in options]
    return list(arguments.real_signature(function).parameters.values())


def received(entry, function, args, kwargs):
    """What each parameter of the formula gets. Raises TypeError if the call is refused."""
    args, kwargs = arguments.fitted(entry, function, args, kwargs, lambda value: value)
    return inspect.Signature(arguments.own_parameters(entry)).bind(*args, **kwargs).arguments


def call_with(parameters, wanted, by_position):
    """A call in which `wanted` gets itself as its value, the required ones their names, and the others nothing new."""
    values = {each.name: each.name for each in parameters if each.default is each.empty} | {wanted.name: wanted}
    args, kwargs, at = [], {}, parameters.index(wanted)
    leads = wanted.kind is not Parameter.KEYWORD_ONLY and (
        by_position or wanted.kind is not wanted.POSITIONAL_OR_KEYWORD
    )
    for position, each in enumerate(parameters):
        is_next = len(args) >= position and not kwargs
        if each.kind is Parameter.VAR_POSITIONAL:
            args += [values[each.name]] * 2 * is_next
        elif (
            each.kind in POSITIONAL and is_next and (position <= at if leads else position < at and each.name in values)
        ):
            args.append(values.get(each.name, each.default))
        elif each.kind is Parameter.POSITIONAL_ONLY and each.name in values:
            args.append(values[each.name])
        elif each.name in values and each.kind is not Parameter.VAR_KEYWORD:
            kwargs[each.name] = values[each.name]
    return args, kwargs


def receiver(entry, function, parameters, wanted, by_position):
    """The formula's parameter that gets `wanted`, or None if the call is refused."""
    try:
        given = received(entry, function, *call_with(parameters, wanted, by_position))
    except TypeError:
        return None
    for name, value in given.items():
        items = value.values() if type(value) is dict else value if type(value) is tuple else [value]
        if any(item is wanted for item in items):
            return next(each for each in arguments.own_parameters(entry) if each.name == name)
    pytest.fail(f"`{wanted.name}` is dropped")


def is_checked(entry, function, name):
    """Whether the rule's `check` refuses an unknown value."""
    if isinstance(entry, Rule) and entry.check:
        sample = entry.samples()[0]
        try:
            entry.check(*sample.args, **sample.kwargs | {name: "unknown"})
        except DifferentiationError:
            return True
    return False


def has_signature(function):
    is_ours = str(getattr(function, "__module__", "")).startswith("pullback")
    return not is_ours and (isinstance(function, np.ufunc) or arguments.real_signature(function) is not None)


ENTRIES = [
    (function, entry)
    for function, entry in registry.entries().items()
    if isinstance(entry, Rule | Composite) and has_signature(function)
]


def ignored(function, entry):
    formula, parameters = formula_of(entry), parameters_of(function)
    # A wrapper may take some parameters on itself, as that for `scipy.ndimage` does `output`.
    wrapper = entry.adjoint if isinstance(entry, Rule) else entry.body
    handled = (
        names_read(formula)
        | names_read(wrapper) - {"args", "kwargs"}
        | set(IRRELEVANT.get(formula.__name__, "").split())
    )
    if isinstance(entry, Rule):
        handled |= {*adjoint_of(entry).varying, *IRRELEVANT_TO_ADJOINTS}
    passed_on = PASSED_ON.get(getattr(function, "__name__", ""), "").split() + solver_options(entry)
    for wanted in parameters:
        # The runtime does what `out` and these flags ask, and a method need not read its object.
        if wanted.name in ("out", "self") or wanted.name.startswith("overwrite_") or wanted.kind is wanted.VAR_KEYWORD:
            continue
        own, by_keyword = (receiver(entry, function, parameters, wanted, each) for each in (True, False))
        if own and own.kind not in VARIADIC and own.name != getattr(by_keyword, "name", None):
            yield f"`{wanted.name}` goes to `{own}` by position, and to `{by_keyword}` by keyword"
        elif (own := own or by_keyword) is None:
            continue
        elif own.name not in handled and wanted.name not in handled and not is_checked(entry, function, own.name):
            yield f"`{wanted.name}` is never read"
        elif own.kind in VARIADIC and wanted.default is not wanted.empty and wanted.name not in passed_on:
            yield f"`{wanted.name}` is swallowed by `{own.name}`"


def test_each_parameter_is_handled_or_refused_or_declared_irrelevant():
    found = [
        f"{describe(f)} ({formula_of(entry).__name__}): {each}" for f, entry in ENTRIES for each in ignored(f, entry)
    ]
    assert found == []


def with_defaults(function, sample):
    """The sample with every default spelled out by keyword, and again with all that can go by position."""
    if isinstance(function, np.ufunc):
        yield sample.args, arguments.UFUNC_DEFAULTS | sample.kwargs
        return
    bound = arguments.real_signature(function).bind(*sample.args, **sample.kwargs)
    omitted = [each for each in parameters_of(function) if each.name not in bound.arguments]
    named = {each.name: each.default for each in omitted if each.kind not in (*VARIADIC, Parameter.POSITIONAL_ONLY)}
    yield sample.args, named | sample.kwargs
    bound.apply_defaults()
    yield bound.args, bound.kwargs


def calls_with_defaults(function, entry):
    for sample in entry.samples():
        # One adjoint may serve several functions, each of which takes only some of its samples.
        with contextlib.suppress(TypeError):
            calls = list(with_defaults(function, sample))
            if not isinstance(function, np.ufunc) or len(sample.args) == function.nin:
                return calls
    return []


def test_no_default_is_refused():
    refused = []
    for function, entry in ENTRIES:
        for args, kwargs in calls_with_defaults(function, entry):
            # The runtime takes `out` off the call.
            kwargs = {name: value for name, value in kwargs.items() if name != "out"}
            try:
                received(entry, function, args, kwargs)
                if isinstance(entry, Rule) and entry.check:
                    args, kwargs = arguments.fitted(entry, function, args, kwargs, lambda value: value)
                    entry.check(*args, **kwargs)
            except (TypeError, DifferentiationError) as error:
                refused.append(f"{describe(function)}: {error}")
    assert refused == []


def test_only_names_of_later_releases_are_missing():
    """A misspelt name would cost its rule in silence."""
    assert missing.names <= {"scipy.special.softplus"}
