"""A result's groups as plain arrays, and as a NetCDF-4 file.

xarray takes ten times as long to write one, which would set a batch's pace. NetCDF-4 is HDF5 in which each dimension
is a dimension scale.
"""

import io
import json
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np

if TYPE_CHECKING:
    import xarray as xr

_NO_COORDINATES = b"This is a netCDF dimension but not a netCDF variable.%10d"  # the format's own marker
CHECKSUMS = "checksums"
_FLETCHER_FROM_BYTES = 4096  # a chunk's index would dwarf a smaller array


class Array(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray
    attrs: Mapping[str, Any] | None = None


class Group(NamedTuple):
    arrays: dict[str, Array]  # one that is named for its dimension holds that dimension's labels
    attrs: Mapping[str, Any] | None = None


def coordinates(labels: Mapping[str, Any]) -> dict[str, Array]:
    return {dim: Array((dim,), np.asarray(each)) for dim, each in labels.items()}


def as_tree(groups: Mapping[str, Group]) -> "xr.DataTree":
    import xarray as xr

    datasets = {
        path: xr.Dataset({name: tuple(array) for name, array in arrays.items()}, attrs=attrs)
        for path, (arrays, attrs) in groups.items()
    }
    return xr.DataTree.from_dict(datasets)


def groups_of(tree: "xr.DataTree") -> dict[str, Group]:
    return {
        node.path: Group(
            {str(name): Array(each.dims, each.values, each.attrs) for name, each in node.variables.items()},  # type: ignore[arg-type]
            node.attrs,  # type: ignore[arg-type]
        )
        for node in tree.subtree
    }


def file_bytes(groups: Mapping[str, Group]) -> bytes:
    """Made in memory, because HDF5 cannot recover from a full disk."""
    memory = io.BytesIO()
    with h5py.File(memory, "w", libver=("v108", "v108"), track_order=True) as file:  # whose metadata has checksums
        for path, (arrays, attrs) in groups.items():
            group = file if path == "/" else file.create_group(path, track_order=True)
            group.attrs.update(attrs or {})
            _write(group, arrays)
        file.attrs[CHECKSUMS] = json.dumps(_checksums(groups))
    return memory.getvalue()


def _checksums(groups: Mapping[str, Group]) -> dict[str, int]:
    """Of every array and attribute. HDF5's own, which any reader checks, leave out text."""
    sums = {}
    for path, (arrays, attrs) in groups.items():
        prefix = path.strip("/")
        for name, (dims, values, own) in arrays.items():
            content = (
                repr(values.tolist()).encode() if values.dtype.kind in "UO" else np.ascontiguousarray(values).tobytes()
            )
            sums[f"{prefix}/{name}"] = zlib.crc32(content, zlib.crc32(repr((dims, dict(own or {}))).encode()))
        for name, value in (attrs or {}).items():
            if name != CHECKSUMS:
                sums[f"{prefix}@{name}"] = zlib.crc32(str(value).encode())
    return sums


def verify(groups: Mapping[str, Group]) -> None:
    """Raises ValueError if anything that was written has changed. What another program has added is no damage."""
    written = json.loads((groups["/"].attrs or {})[CHECKSUMS])
    if not written.items() <= _checksums(groups).items():
        raise ValueError("a checksum differs")


def _write(group: h5py.Group, arrays: dict[str, Array]) -> None:
    datasets = {name: _dataset(group, name, array) for name, array in arrays.items()}
    sizes = {dim: size for dims, values, _ in arrays.values() for dim, size in zip(dims, values.shape, strict=True)}
    for dim, size in sizes.items():
        if dim in arrays:
            h5py.h5ds.set_scale(datasets[dim], dim.encode())
        else:
            datasets[dim] = _dataset(group, dim, Array((dim,), np.zeros(size, np.int8)))
            h5py.h5ds.set_scale(datasets[dim], _NO_COORDINATES % size)
    for name, array in arrays.items():
        if array.dims != (name,):
            for axis, dim in enumerate(array.dims):
                h5py.h5ds.attach_scale(datasets[name], datasets[dim], axis)


def _dataset(group: h5py.Group, name: str, array: Array) -> Any:
    values, attrs = array.values, dict(array.attrs or {})
    if values.dtype == bool:  # as xarray stores it
        values, attrs["dtype"] = values.astype(np.int8), "bool"
    elif values.dtype.kind in "UO":
        values = values.astype(h5py.string_dtype())
    # By h5py's low-level calls, which take a third of the time.
    kind, space = h5py.h5t.py_create(values.dtype, logical=True), h5py.h5s.create_simple(values.shape)
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_obj_track_times(False)  # so that equal results are equal files
    if values.dtype.kind != "O" and _FLETCHER_FROM_BYTES <= values.nbytes < 2**32 - 4:
        layout.set_chunk(values.shape)
        layout.set_fletcher32()
    dataset = h5py.h5d.create(group.id, name.encode(), kind, space, layout)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.asarray(values, order="C"))
    if attrs:
        h5py.Dataset(dataset).attrs.update(attrs)
    return dataset
