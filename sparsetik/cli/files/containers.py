"""Files that hold several named arrays: NumPy archives, MATLAB files and HDF5."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .paths import check_size


def read_npz(path: Path, name: str | None) -> Any:
    """One array of `numpy.savez`, or the matrix of `scipy.sparse.save_npz`."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        if name is not None or not {"format", "shape", "data"} <= set(archive):
            return archive[_choose(path, name, archive)]
    from scipy.sparse import load_npz

    matrix = load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # Compiled products trust the indices.
    return matrix


def read_mat(path: Path, name: str | None) -> Any:
    """One variable of a MATLAB file of any version. A struct's field is named as ``Problem.A``."""
    from scipy.io import loadmat, matlab, whosmat

    with path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            return read_hdf5(path, name)
        classes = {variable: kind for variable, _, kind in whosmat(file)}
        wanted = [name.partition(".")[0]] if name and name.partition(".")[0] in classes else list(classes)
        loaded = loadmat(file, variable_names=wanted, spmatrix=False)
    arrays = dict(field for variable in wanted for field in _fields(variable, loaded[variable]))
    name = _choose(path, name, arrays)
    # MATLAB saves space by storing whole-numbered doubles as integers.
    packed = classes.get(name) == "double" and arrays[name].dtype.kind in "iu"
    return arrays[name].astype(float) if packed else arrays[name]


def read_hdf5(path: Path, name: str | None) -> Any:
    """One dataset of an HDF5 file, or one variable of a MATLAB v7.3 file."""
    import h5py

    with h5py.File(path, "r") as file:
        items = dict(_datasets(file))
        item = items[_choose(path, name and name.strip("/"), items)]
        if "MATLAB_sparse" in item.attrs:
            return _matlab_sparse(item)
        if item.attrs.get("MATLAB_class") == b"char" or item.attrs.get("MATLAB_empty"):
            raise ValueError(f"{item.name} holds no numbers")
        # MATLAB lists the axes in the opposite order.
        return _values(item).T if "MATLAB_class" in item.attrs else _values(item)


def _choose(path: Path, name: str | None, names: Collection[str]) -> str:
    if not names:
        raise ValueError("it holds no arrays")
    first, listing = next(iter(names)), ", ".join(names)
    if name is None and len(names) > 1:
        raise ValueError(f"it holds {listing}; name one, as in {path}:{first}")
    if name is not None and name not in names:
        raise ValueError(f"it holds {listing}, but nothing named {name!r}")
    return name or first


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}.{field}", value.flat[0][field])
    else:
        yield name, value


def _datasets(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, item in group.items():
        if item is None or name.startswith("#"):  # A broken link, or MATLAB's own bookkeeping.
            continue
        if hasattr(item, "shape") or "MATLAB_sparse" in item.attrs:
            yield prefix + name, item
        else:
            yield from _datasets(item, prefix + name + ("." if "MATLAB_class" in item.attrs else "/"))


def _values(dataset: Any) -> Any:
    check_size(dataset.shape)
    values = np.asarray(dataset[()])
    return values["real"] + 1j * values["imag"] if values.dtype.names == ("real", "imag") else values


def _matlab_sparse(group: Any) -> Any:
    from scipy.sparse import csc_array

    starts = _values(group["jc"])
    shape = (int(group.attrs["MATLAB_sparse"]), len(starts) - 1)
    if "data" not in group:
        return csc_array(shape)
    matrix = csc_array((_values(group["data"]), _values(group["ir"]), starts), shape)
    matrix.check_format(full_check=True)
    return matrix
