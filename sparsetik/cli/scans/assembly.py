"""Puts a file's scan and the options together, as a raw scan and its geometry."""

import re
from argparse import Namespace
from contextlib import ExitStack
from typing import Any

import numpy as np

from ...applications.tomography.coverage import Coverage
from ...applications.tomography.raw import RawScan
from ...applications.tomography.scans import spread_out
from ...backend.vectors import Array
from ...operators.beams import Beam, ConeBeam, FanBeam, ParallelBeam
from ...operators.beams.geometry import Trusted, checked_angles, checked_length
from ..files.arrays import read_dense
from ..files.paths import describe
from .frames import Frames, open_frames
from .layouts import Recording

_NUMBER = r"[-+]?\d+(?:\.\d+)?"


def raw_scan(recording: Recording, arguments: Namespace, open_files: ExitStack) -> RawScan:
    """The projections with their flat and dark, from the options or else from the file."""
    frames = recording.projections
    if arguments.line_integrals and (arguments.flat or arguments.dark):
        raise ValueError("--line-integrals are already corrected, so --flat and --dark have no use")
    flat, dark = (
        None if arguments.line_integrals else _mean_frame(name, given, recorded, frames.frame, open_files)
        for name, given, recorded in (
            ("flat", arguments.flat, recording.flats),
            ("dark", arguments.dark, recording.darks),
        )
    )
    if flat is None and not arguments.line_integrals and (dark is not None or _look_like_counts(frames)):
        raise ValueError(
            f"{arguments.scan} seems to hold counts, but has no flat field; give --flat FILE, or --flat NUMBER for "
            "the counts in air (1 for transmissions), or --line-integrals if the logarithm is already taken"
        )
    dark = np.broadcast_to(np.float32(0), frames.frame) if dark is None else dark
    return RawScan(frames.read, (len(frames), *frames.frame), flat, dark, destriped=not arguments.keep_stripes)


def _mean_frame(
    name: str, source: str | None, frames: Frames | None, shape: tuple[int, int], open_files: ExitStack
) -> Array | None:
    if source is not None:
        try:
            return np.broadcast_to(np.float32(source), shape)
        except ValueError:
            frames = open_frames(source, open_files)
    if frames is None:
        return None
    if frames.one_sinogram and (len(frames), frames.frame[1]) == shape:
        return frames.read(np.arange(len(frames)), slice(0, 1))[:, 0]
    if frames.frame != shape:
        found = (len(frames), frames.frame[1]) if frames.one_sinogram else frames.frame
        raise ValueError(f"the {name} is {describe(found)} pixels, but the projections are {describe(shape)}")
    return frames.mean()


def _look_like_counts(frames: Frames) -> bool:
    """A sample lowers the counts in the detector's middle, and raises the line integrals."""
    some = frames.where(spread_out(len(frames), 8)).mean()
    profile = np.nan_to_num(some, posinf=0, neginf=0).mean(axis=0)
    few = max(1, len(profile) // 20)
    ends = np.array([profile[:few].mean(), profile[-few:].mean()])
    # Counts are positive everywhere, whereas line integrals are near 0 in air.
    return bool(ends.max() >= profile.mean() and ends.min() > 0.02 * ends.max())


def angles(recording: Recording, arguments: Namespace) -> Trusted:
    """The angle of each projection, in radians."""
    count, text = len(recording.projections), arguments.degrees or arguments.radians
    if text is None:
        values = recording.degrees
        if values is None:
            raise ValueError(
                f"{arguments.scan} has no angles for its {count} projections; give --degrees 0:180 (the end left "
                "out), --degrees 0..180 (the end included) or --degrees FILE"
            )
    elif span := re.fullmatch(rf"({_NUMBER})(:|\.\.)({_NUMBER})", text):
        values = np.linspace(float(span[1]), float(span[3]), count, endpoint=span[2] == "..")
    elif re.fullmatch(r"[-+\d.:,]+", text):
        raise ValueError(f"the angles must be FROM:TO (the end left out), FROM..TO (included) or a file, not {text}")
    else:
        values = np.squeeze(read_dense(text, vector=True))
    if values.shape != (count,):
        shape = describe((count, *recording.projections.frame))
        raise ValueError(f"there are {describe(values.shape)} angles, but the scan's (angle, row, column) is {shape}")
    return Trusted(checked_angles(None, values) if arguments.radians else checked_angles(values, None))


def make_beam(
    radians: Trusted, spacing: float | None, arguments: Namespace, columns: int, span: slice, center: float | None
) -> Beam:
    """The beam for a `span` of the detector's rows, on a grid that holds what they see."""
    rows = span.stop - span.start
    distances = {name: getattr(arguments, name) for name in ("source_distance", "detector_distance")}
    diverges = any(value is not None for value in distances.values())
    spacing = arguments.detector_spacing if arguments.detector_spacing is not None else spacing
    if diverges and None in (*distances.values(), spacing):
        raise ValueError("fan and cone beam need --source-distance, --detector-distance and --detector-spacing")
    if not diverges and arguments.detector_spacing is None:
        spacing = next(value for value in (arguments.pixel_size, spacing, 1.0) if value is not None)
    at_axis = checked_length("--detector-spacing", spacing)
    if diverges:
        at_axis /= 1 + max(arguments.detector_distance, 0) / checked_length(
            "--source-distance", arguments.source_distance
        )
    pixel = at_axis if arguments.pixel_size is None else checked_length("--pixel-size", arguments.pixel_size)
    width = float(columns)
    if center is not None and not Coverage(np.array(radians), 2 * np.pi).holes.any():
        # In a whole turn, an axis near one end of the detector doubles the field of view.
        reach = 2 * max(center + 0.5, columns - center - 0.5)
        width = reach if reach > 1.2 * columns else width
    side = max(round(width * at_axis / pixel), 1) if arguments.size is None else arguments.size
    common: dict[str, Any] = {"radians": radians, "pixel_size": pixel, "detector_spacing": spacing}
    if not diverges:
        return ParallelBeam((rows, side, side), detectors=columns, center=center, **common)
    if rows == 1:
        return FanBeam((1, side, side), detectors=columns, center=center, **common, **distances)
    slices, row = max(round(rows * at_axis / pixel), 1), arguments.center_row - span.start
    orbit = (slices - 1) / 2 + (row - (rows - 1) / 2) * at_axis / pixel
    return ConeBeam(
        (slices, side, side), detectors=(rows, columns), center=(row, center), orbit_slice=orbit, **common, **distances
    )
