"""Reading the pixels of a stack into one array."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tumetry.core.errors import InputError
from tumetry.io.dicom.instances import Tags
from tumetry.io.dicom.stack import Slice, Stack
from tumetry.io.dicom.values import number, parsing, read_dataset
from tumetry.io.sources import Source


def rescale(tags: Tags) -> tuple[float | None, float]:
    """Slope and intercept. Only the frames of an enhanced file carry a real-world mapping."""
    prefix = "RealWorldValue" if "RealWorldValueSlope" in tags else "Rescale"
    return number(tags.get(f"{prefix}Slope")), number(tags.get(f"{prefix}Intercept")) or 0.0


def read_pixels(stack: Stack, factors: np.ndarray | None = None) -> tuple[np.ndarray, str]:
    """Rescaled values and a SHA-256 of the slices' pixels and places, which anonymising or compressing leaves alone.

    With a factor for each slice the values are float32. Without, they are Hounsfield units, which fit 16 bits.
    """
    values = np.empty(stack.grid.shape, np.int16 if factors is None else np.float32)
    by_file: dict[Source, list[int]] = {}
    for index, plane in enumerate(stack.slices):
        by_file.setdefault(plane.source, []).append(index)

    def read_file(source: Source) -> bytes:
        frames, digest = _decode(stack.slices[by_file[source][0]], source.read()), hashlib.sha256()
        for index in by_file[source]:
            plane = stack.slices[index]
            stored = frames[plane.tags.get("Frame", 0)]
            _check_copies(plane, stored)
            slope, intercept = rescale(plane.tags)
            digest.update(repr((slope, intercept, plane.position_mm)).encode())
            digest.update(np.ascontiguousarray(stored, stored.dtype.newbyteorder("<")).data)
            if factors is not None:
                values[index] = stored * ((slope or 1.0) * factors[index]) + intercept
            elif slope in (None, 1) and intercept == int(intercept):
                np.add(stored, np.int16(intercept), out=values[index], casting="unsafe")
            else:
                values[index] = np.clip(np.rint(stored * (slope or 1.0) + intercept), -32768, 32767)
        return digest.digest()

    def read_files(sources: list[Source]) -> bytes:
        digests = []
        for source in sources:
            try:
                digests.append(read_file(source))
            except (InputError, MemoryError):
                raise
            except Exception as error:
                z_mm = stack.slices[by_file[source][0]].position_mm[2]
                cause = f"the slice at z = {z_mm:.1f} mm is truncated, damaged or in an unsupported compression."
                raise InputError(cause, "Export the series again, uncompressed if possible.", source) from error
        return b"".join(digests)

    # Reading, hashing and copying all release the interpreter's lock, so threads help.
    sources = list(by_file)
    with parsing(sources[0]), ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        digests = b"".join(pool.map(read_files, (sources[n : n + 16] for n in range(0, len(sources), 16))))
    return values, hashlib.sha256(digests).hexdigest()


def _decode(plane: Slice, data: bytes) -> np.ndarray:
    tags = plane.tags
    shape = (-1, tags["Rows"], tags["Columns"])
    if tags.get("SamplesPerPixel", 1) != 1:
        raise InputError("the series holds colour pictures, not measurements.", "Give the original.", plane.source)
    if not tags["Pixels"] or tags["BitsAllocated"] not in (16, 32):
        return read_dataset(plane.source, data).pixel_array.reshape(shape)
    offset, length = tags["Pixels"]
    dtype = np.dtype(f"<{'i' if tags['PixelRepresentation'] else 'u'}{tags['BitsAllocated'] // 8}")
    count = int(number(tags.get("NumberOfFrames")) or 1) * shape[1] * shape[2]
    if count * dtype.itemsize != length:
        raise ValueError("the pixel data has the wrong length")
    stored = np.frombuffer(data, dtype, count, offset).reshape(shape)
    unused = tags["BitsAllocated"] - tags["BitsStored"]
    return (stored << unused) >> unused if unused else stored


def _check_copies(plane: Slice, stored: np.ndarray) -> None:
    for copy in plane.copies:
        other = _decode(copy, copy.source.read())[copy.tags.get("Frame", 0)]
        if rescale(copy.tags) != rescale(plane.tags) or not np.array_equal(other, stored):
            raise InputError(
                f"two different images claim the slice at z = {plane.position_mm[2]:.1f} mm.",
                "Keep one export of the series, and remove the other.",
                copy.source,
            )
