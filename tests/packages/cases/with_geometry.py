"""Poses, meshes and geodesics with spatialmath, transforms3d, trimesh and geographiclib."""

import numpy as np
import transforms3d
import trimesh
from geographiclib.geodesic import Geodesic
from kit import case, rand
from spatialmath import SE3, SO3, UnitQuaternion

POINTS = rand(3, 10)
BALL = trimesh.creation.icosphere(subdivisions=1)
VERTICES, FACES = np.array(BALL.vertices), np.array(BALL.faces)


@case(np.array([0.3, -0.5, 0.8]))
def arm_reach(q):
    pose = SE3.Rz(q[0]) * SE3.Tx(1.0) * SE3.Ry(q[1]) * SE3.Tx(0.8) * SE3.Rx(q[2]) * SE3.Tz(0.2)
    return np.sum((pose.t - [1.0, 0.5, 0.5]) ** 2) + pose.rpy()[0]


@case(np.array([0.3, -0.5, 0.8]))
def quaternion_alignment(angles):
    return np.sum((UnitQuaternion.RPY(angles) * POINTS - POINTS[::-1]) ** 2)


@case(0.3, -0.5, 0.8)
def euler_round_trip(a, b, c):
    quaternion = transforms3d.quaternions.mat2quat(transforms3d.euler.euler2mat(a, b, c))
    axis, angle = transforms3d.quaternions.quat2axangle(quaternion)
    return angle * axis[0] + transforms3d.quaternions.rotate_vector(POINTS[:, 0], quaternion)[1]


@case(np.array([1.0, 1.5, 0.7]))
def mesh_compactness(stretch):
    mesh = trimesh.Trimesh(vertices=VERTICES * stretch, faces=FACES, process=False)
    return mesh.area**3 / mesh.volume**2 + mesh.moment_inertia[0, 0]


@case(np.array([1.0, 1.5, 0.7]))
def reused_mesh(stretch):
    BALL.vertices = VERTICES * stretch
    return BALL.area


@case(np.zeros(3))
def no_rotation(w):
    return (SO3.Exp(w) * POINTS[:, 0]).ravel() @ POINTS[:, 1]


@case(40.6, -73.8)
def geodesic_distance(lat, lon):
    return Geodesic.WGS84.Inverse(lat, lon, 51.6, -0.5)["s12"] / 1e6


@case(45.0, 2.0)
def geodesic_landfall(azimuth, megametres):
    end = Geodesic.WGS84.Direct(-32.06, 115.74, azimuth, megametres * 1e6)
    return end["lat2"] + end["lon2"]
