"""Through the commands, a file as people save it gives the clean file's result, or one line with the cause."""

import gzip
import io
import re
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import PIL.Image
import pytest
import scipy.io
import tifffile
from scipy import ndimage, sparse

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

_rng = np.random.default_rng(0)
_upper = np.triu(_rng.random((6, 6)) < 0.5) | np.eye(6, dtype=bool)
PATTERN = (_upper | _upper.T).astype(float)
TALL, B = _rng.standard_normal((6, 4)), _rng.standard_normal(6)
STACK = np.rint(ndimage.gaussian_filter(_rng.random((12, 16, 20)), 1) * 60_000).astype(np.uint16)
GREY = (STACK[0] >> 8).astype(np.uint8)
RGB = np.dstack([GREY, 255 - GREY, GREY // 2])


def table(name, values, above="", separator=",", decimal="."):
    rows = (separator.join(str(value).replace(".", decimal) for value in np.atleast_1d(row)) for row in values)
    Path(name).write_text(above + "\n".join(rows) + "\n")
    return name


def market(name, values, **keywords):
    text = io.BytesIO()
    scipy.io.mmwrite(text, values, **keywords)
    Path(name).write_bytes(gzip.compress(text.getvalue()) if name.lower().endswith(".gz") else text.getvalue())
    return name


def matlab_73(name, **variables):
    with h5py.File(name, "w", userblock_size=512) as file:
        for variable, values in variables.items():
            dataset = file.create_dataset(variable, data=values.T, compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_("double" if values.dtype == float else values.dtype.name)
    with open(name, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return name


def matlab_5(name, **variables):
    scipy.io.savemat(name, variables, appendmat=False, do_compression=True)
    return name


def png(name, pixels):
    Path(name).write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    return name


def palette_png(name, colours):
    palette, indices = np.unique(colours.reshape(-1, 3), axis=0, return_inverse=True)
    photo = PIL.Image.fromarray(indices.reshape(colours.shape[:2]).astype(np.uint8))
    photo.putpalette(palette.tobytes())
    photo.save(name)
    return name


def tiff(name, pixels, **keywords):
    tifffile.imwrite(name, pixels, **keywords)
    return name


def pillow_pages(name, **keywords):
    first, *others = map(PIL.Image.fromarray, STACK)
    first.save(name, save_all=True, append_images=others, **keywords)
    return name


def slices(pattern, save):
    Path("slices").mkdir()
    for number, pixels in enumerate(STACK, 1):
        save(f"slices/{pattern.format(number)}", pixels)
    Path("slices/notes.txt").write_text("12 slices")
    return "slices"


def opaque(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], np.iinfo(pixels.dtype).max, pixels.dtype)])


PROBLEMS = {
    "semicolons": (TALL, lambda: f"{table('A.csv', TALL, separator=';')} b.npy"),
    "decimal commas": (TALL, lambda: table("A.csv", TALL, "a;b;c;d\n", ";", ",") + " b.npy"),
    "a header": (TALL, lambda: table("A.csv", TALL, "a,b,c,d\n") + " " + table("b.csv", B, "signal\n")),
    "a title": (TALL, lambda: table("A.CSV", TALL, "Run 3\n\na,b,c,d\n") + " " + table("B.TXT", B, "Run 3\n\nb\n")),
    "b in one row": (TALL, lambda: f"{table('A.csv', TALL)} {table('b.csv', [B])}"),
    "symmetric": (PATTERN / 3, lambda: market("A.mtx", sparse.coo_array(PATTERN / 3), symmetry="symmetric") + " b.npy"),
    "symmetric and dense": (PATTERN / 3, lambda: market("A.mtx", PATTERN / 3, symmetry="symmetric") + " b.npy"),
    "pattern": (PATTERN, lambda: market("A.MTX", sparse.coo_array(PATTERN), field="pattern") + " b.npy"),
    "gzipped": (TALL, lambda: f"{market('A.v2.MTX.GZ', sparse.coo_array(TALL))} {market('b.mtx.gz', B[:, None])}"),
    "MATLAB 7.3": (TALL, lambda: matlab_73("P.MAT", A=TALL, b=B[:, None]) + ":A P.MAT:b"),
    "MATLAB 5": (TALL, lambda: matlab_5("P.MAT", A=sparse.csc_array(TALL), b=B) + ":A P.MAT:b"),
}

IMAGES = {
    "16-bit PNG": (STACK[0], lambda: png("in.PNG", STACK[0])),
    "16-bit colour PNG": (np.dstack(STACK[:3]), lambda: png("in.png", np.dstack(STACK[:3]))),
    "palette PNG": (RGB, lambda: palette_png("in.png", RGB)),
    "RGBA PNG": (opaque(RGB), lambda: png("in.png", opaque(RGB))),
    "big-endian TIFF": (STACK[0], lambda: tiff("in.TIFF", STACK[0], byteorder=">")),
    "compressed TIFF": (STACK, lambda: tiff("in.tif", STACK, compression="lzw", predictor=True, byteorder=">")),
    "tiled TIFF": (STACK, lambda: tiff("in.tif", STACK, compression="zstd", tile=(16, 16))),
    "multi-page TIFF": (STACK, lambda: pillow_pages("in.TIF", compression="packbits")),
    "MATLAB 7.3": (RGB, lambda: matlab_73("in.mat", photo=RGB)),
    "numbered PNGs": (STACK, lambda: slices("{}.PNG", png)),
    "numbered TIFFs": (STACK, lambda: slices("run2_z{}_c1.Tif", tiff)),
}


@pytest.mark.parametrize(("A", "save"), PROBLEMS.values(), ids=PROBLEMS)
def test_solve_gives_the_dense_answer(run, A, save):
    np.save("b.npy", B)
    run(f"solve {save()} --lam 0.5 -o X.CSV")
    np.testing.assert_allclose(np.loadtxt("X.CSV"), np.linalg.solve(A.T @ A + np.eye(A.shape[1]) / 4, A.T @ B), 1e-5)


def deblurred(run, image, psf="gaussian:1"):
    run(f"deblur {image} --psf {psf} --lam 0.1 --boundary reflect -o OUT.NPY")
    return np.load("OUT.NPY")


@pytest.mark.parametrize(("pixels", "save"), IMAGES.values(), ids=IMAGES)
def test_deblur_gives_the_arrays_result(run, pixels, save):
    np.save("clean.npy", pixels)
    np.testing.assert_allclose(deblurred(run, save()), deblurred(run, "clean.npy"), 1e-5)


@pytest.mark.parametrize("save", [palette_png, png, lambda name, colours: png(name, opaque(colours))])
def test_a_grey_psf_saved_in_colour(run, save):
    psf = np.outer([5, 15, 5], [3, 9, 3]).astype(np.uint8)
    np.save("psf.npy", psf)
    expected = deblurred(run, png("in.png", GREY), "psf.npy")
    np.testing.assert_allclose(deblurred(run, "in.png", save("psf.png", np.dstack([psf] * 3))), expected, 1e-5)


def refusal(run, name):
    """The message, which must come without the memory that the file claims to need."""
    tracemalloc.start()
    try:
        message = run(f"deblur {name} --psf gaussian:1 -o out.npy", status=1).err
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()
    assert message.count("\n") == 1
    assert f"cannot read {name}" in message
    assert not Path("out.npy").exists()
    return message


@pytest.mark.parametrize("share", [0.02, 0.5, 0.95])
@pytest.mark.parametrize(
    "save",
    [
        lambda: png("in.png", np.dstack(STACK[:3])),
        lambda: tiff("in.tif", STACK[0], compression="lzw"),
        lambda: tiff("in.tif", RGB, compression="jpeg"),
        lambda: tiff("in.tif", STACK, compression="zlib"),
        lambda: tiff("in.tif", STACK, imagej=True, truncate=True),
        lambda: market("in.mtx.gz", STACK[0] / 7),
        lambda: matlab_73("in.mat", x=STACK),
        lambda: matlab_5("in.mat", x=STACK),
    ],
)
def test_a_truncated_file_is_refused(run, save, share):
    path = Path(save())
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert re.search("cut short|truncated|ended before|corrupted|identify|signature", refusal(run, path.name))


def npy_claiming(side):
    with open("in.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (side, side)})
        file.write(bytes(80))
    return "in.npy"


def npz_claiming(side):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.write(npy_claiming(side), "x.npy")
    return "in.npz"


def market_claiming(sizes, layout):
    Path("in.mtx").write_text(f"%%MatrixMarket matrix {layout} real general\n{sizes}\n1 1 1\n")
    return "in.mtx"


def png_claiming(side):
    content = bytearray(imagecodecs.png_encode(GREY))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("in.png").write_bytes(content)
    return "in.png"


def tiff_claiming(side):
    with tifffile.TiffFile(tiff("in.tif", GREY, metadata=None), mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(side)
    return "in.tif"


def hdf5_claiming(side):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", (side, side), float, chunks=(8, 8))
    return "in.h5"


def mat_claiming(side):
    scipy.io.savemat("in.mat", {"x": np.ones((3, 5))})
    content = Path("in.mat").read_bytes().replace(struct.pack("<ii", 3, 5), struct.pack("<ii", side, side), 1)
    Path("in.mat").write_bytes(content)
    return "in.mat"


@pytest.mark.parametrize("side", [40_000, 10**7], ids=["within the limit", "beyond it"])
@pytest.mark.parametrize(
    "save",
    [
        npy_claiming,
        npz_claiming,
        png_claiming,
        tiff_claiming,
        mat_claiming,
        hdf5_claiming,
        lambda side: market_claiming(f"{side} {side}", "array"),
        lambda side: market_claiming(f"{side} {side} {side**2}", "coordinate"),
    ],
)
def test_a_header_that_claims_too_much_is_refused(run, save, side):
    assert re.search("claims|limit|cut short", refusal(run, save(side)))


def test_a_vast_sparse_matrix_is_compared_with_b_before_it_is_converted(run):
    np.save("b.npy", B)
    tracemalloc.start()
    try:
        message = run(f"solve {market_claiming('200000000 200000000 1', 'coordinate')} b.npy -o x.npy", status=1).err
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()
    assert "200000000" in message.replace(",", "")
