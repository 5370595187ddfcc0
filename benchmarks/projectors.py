"""A forward and an adjoint product in float32, beside ASTRA's fastest CPU projectors of equal accuracy."""

import numpy as np

from sparsetik.operators.beams import ConeBeam, FanBeam, ParallelBeam

# The grid's side: its views and detector columns.
SCANS = {64: (90, 91), 256: (360, 362), 512: (360, 724), 2048: (180, 2896)}


def make_beam(kind, shape):
    side = shape[-1]
    views, columns = SCANS[side]
    if kind == "parallel":
        return ParallelBeam(shape, degrees=np.arange(views) * 180 / views, detectors=columns)
    orbit = {
        "degrees": np.arange(views) * 360 / views,
        "source_distance": 2 * side,
        "detector_distance": 2 * side,
        "detector_spacing": 2,
    }
    if kind == "fan":
        return FanBeam(shape, detectors=columns, **orbit)
    return ConeBeam(shape, detectors=(columns, columns), **orbit)


def astra_projector(beam):
    """ASTRA's projector for one slice, with its scan's geometry and its grid's."""
    import astra

    rays = beam.detector_spacing, beam.detectors, beam.radians
    if isinstance(beam, FanBeam):
        model = "line_fanflat"
        scan = astra.create_proj_geom("fanflat", *rays, beam.source_distance, beam.detector_distance)
    else:
        model, scan = "linear", astra.create_proj_geom("parallel", *rays)
    grid = astra.create_vol_geom(*beam.domain_shape[-2:])
    return astra.create_projector(model, scan, grid), scan, grid


def astra_products(beam, x):
    """ASTRA's algorithms, made once and linked to their arrays, so that a run copies nothing."""
    import astra

    projector, scan, grid = astra_projector(beam)
    algorithms = []
    for image in x.reshape(-1, *beam.domain_shape[-2:]):
        sinogram = astra.data2d.link("-sino", scan, np.zeros((len(beam.radians), beam.detectors), np.float32))
        for name, key, array in ("FP", "VolumeDataId", image), ("BP", "ReconstructionDataId", 0 * image):
            settings = {"type": name, "ProjectorId": projector, "ProjectionDataId": sinogram}
            algorithms.append(astra.algorithm.create(settings | {key: astra.data2d.link("-vol", grid, array)}))
    return lambda: [astra.algorithm.run(algorithm) for algorithm in algorithms]


def products(who, beam):
    x = np.random.default_rng(0).random(beam.shape[1], np.float32)
    if who == "peer":
        return astra_products(beam, x)
    beam.H @ (beam @ x)  # Compile.
    return lambda: beam.H @ (beam @ x)


class Slice:
    params = (["sparsetik", "peer"], ["parallel", "fan"], [64, 512, 2048])
    param_names = ("who", "beam", "side")
    timeout = 300

    def setup(self, who, kind, side):
        self.run = products(who, make_beam(kind, (side, side)))

    def time_forward_and_adjoint(self, who, kind, side):
        self.run()


class Stack:
    """32 slices. ASTRA takes them one by one, so its time for the widest is 32 times that in `Slice`."""

    params = (["sparsetik", "peer"], ["parallel", "fan"], [64, 512, 2048])
    param_names = ("who", "beam", "side")
    number, repeat, rounds, warmup_time, timeout = 1, (1, 10, 2.0), 1, 0, 300

    def setup(self, who, kind, side):
        if who == "peer" and side == 2048:
            raise NotImplementedError("takes minutes")
        self.run = products(who, make_beam(kind, (32, side, side)))

    def time_forward_and_adjoint(self, who, kind, side):
        self.run()


class Cone:
    """ASTRA has no cone beam on the CPU. The yardstick is our fan beam, per voxel and view."""

    params = (["cone", "fan slices", "fan stack"], [64, 256])
    param_names = ("beam", "side")
    number, repeat, rounds, warmup_time, timeout = 1, (2, 10, 2.0), 1, 0, 300

    def setup(self, kind, side):
        self.calls = side if kind == "fan slices" else 1
        shape = (side, side) if kind == "fan slices" else (side, side, side)
        self.run = products("sparsetik", make_beam(kind.split()[0], shape))

    def time_forward_and_adjoint(self, kind, side):
        for _ in range(self.calls):
            self.run()
