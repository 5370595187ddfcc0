"""Writes a volume slice by slice, with a record of how it was made."""

import json
import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...applications.tomography.memory import in_words
from ...backend.vectors import Array
from ...storage.atomic import atomic_write
from ..files.paths import TIFF_SUFFIXES, suffix

WRITABLE = (*TIFF_SUFFIXES, ".h5", ".hdf5", ".npy")
_LARGEST_PLAIN_TIFF = 2**32 - 2**25

Shape = tuple[int, ...]


def record_beside(path: Path) -> Path:
    """Where the record of a .npy file goes, since that format has no room for one."""
    return path.with_name(path.name + ".json")


def check_room(path: Path, shape: Shape) -> None:
    """Refuse now a volume that would fill the disk at the end of a long job."""
    needed, free = 4 * math.prod(shape), shutil.disk_usage(path.resolve().parent).free
    if needed > free:
        raise ValueError(f"{path} needs {in_words(needed)}, but its disk has only {in_words(free)} free")


def write_volume(path: Path, slices: Iterable[Array], shape: Shape, record: dict[str, Any]) -> None:
    """Write float32 `slices` atomically. `record` holds only what JSON can."""
    writers = {".npy": _write_npy, ".h5": _write_hdf5, ".hdf5": _write_hdf5, ".png": _write_png}
    with atomic_write(path) as file:
        writers.get(suffix(path), _write_tiff)(file, slices, shape, record)
        if suffix(path) == ".npy":
            with atomic_write(record_beside(path)) as beside:
                beside.write(json.dumps(record, indent=1).encode())


def _write_npy(file: BinaryIO, slices: Iterable[Array], shape: Shape, record: dict[str, Any]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": np.dtype("f4").str, "fortran_order": False, "shape": shape})
    for image in slices:
        file.write(image.tobytes())


def _write_hdf5(file: BinaryIO, slices: Iterable[Array], shape: Shape, record: dict[str, Any]) -> None:
    import h5py

    with h5py.File(file, "w") as container:
        volume = container.create_dataset("x", shape, np.float32)
        # An attribute is limited to 64 kB, which a long list of angles would pass.
        volume.attrs.update({key: value for key, value in record.items() if key != "degrees" and value is not None})
        container["degrees"] = record["degrees"]
        for index, image in enumerate(slices):
            volume[index if len(shape) == 3 else ...] = image


def _write_tiff(file: BinaryIO, slices: Iterable[Array], shape: Shape, record: dict[str, Any]) -> None:
    import tifffile

    per_centimetre = 10 / record["pixel_size"]
    calibration: dict[str, Any] = {"resolution": (per_centimetre, per_centimetre), "resolutionunit": "centimeter"}
    tifffile.imwrite(
        file,
        iter(slices),
        shape=shape,
        dtype=np.float32,
        photometric="minisblack",
        bigtiff=4 * math.prod(shape) > _LARGEST_PLAIN_TIFF,
        metadata={"axes": "ZYX"[-len(shape) :], **record},
        **(calibration if record["unit"] == "mm" else {}),
    )


def _write_png(file: BinaryIO, slices: Iterable[Array], shape: Shape, record: dict[str, Any]) -> None:
    from PIL import Image, PngImagePlugin

    (image,) = slices
    black, white = np.quantile(image, [0.001, 0.999]).tolist()
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Description", json.dumps(record | {"black": black, "white": white}))
    grey = np.clip((image - black) / (white - black or 1), 0, 1)
    Image.fromarray(np.rint(255 * grey).astype(np.uint8)).save(file, "PNG", pnginfo=notes)
