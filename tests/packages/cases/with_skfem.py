"""Finite elements with scikit-fem."""
import numpy as np
from kit import case, pos
from skfem import Basis, BilinearForm, ElementTriP1, Functional, LinearForm, MeshTri, condense, solve
from skfem.helpers import dot, grad

MESH = MeshTri().refined(2)
BASIS = Basis(MESH, ElementTriP1())
LOAD = LinearForm(lambda v, _: 1.0 * v).assemble(BASIS)


@case(0.7)
def poisson_conductivity(k):
    stiffness = BilinearForm(lambda u, v, w: (1 + k * w.x[0]) * dot(grad(u), grad(v))).assemble(BASIS)
    return LOAD @ solve(*condense(stiffness, LOAD, D=BASIS.get_dofs()))


@case(pos(BASIS.N))
def field_energy(u):
    return Functional(lambda w: dot(grad(w["u"]), grad(w["u"])) + w["u"] ** 4).assemble(BASIS, u=BASIS.interpolate(u))


@case(2.0)
def projected_source(w):
    return np.sum(BASIS.project(lambda x: np.sin(w * x[0]) * x[1]) ** 2)


@case(1.3)
def stretched_mesh(length):
    basis = Basis(MESH.scaled([length, 1.0]), ElementTriP1())
    return BilinearForm(lambda u, v, _: dot(grad(u), grad(v))).assemble(basis).diagonal().sum()
