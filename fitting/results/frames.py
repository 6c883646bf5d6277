"""Tables inside a NetCDF file. Users' words are stored as JSON text, never as names in the file."""

import json
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fitting.results.netcdf import Array

if TYPE_CHECKING:
    import xarray as xr


def encode_frame(frame: pd.DataFrame, name: str) -> Array:
    """Each cell is a position among its column's distinct values."""
    codes, labels = np.zeros(frame.shape, np.int32), []
    for position, cells in enumerate(frame.to_numpy(object).T):
        codes[:, position], distinct = pd.factorize(cells)
        labels.append([each.item() if isinstance(each, np.generic) else each for each in distinct])
    described = json.dumps({"columns": list(frame.columns), "values": labels})
    small = codes.astype(np.min_scalar_type(-int(codes.max(initial=1)) - 1))
    return Array((f"{name}_row", f"{name}_column"), small, {"labels": described})


def decode_frame(stored: "xr.DataArray | xr.DataTree") -> pd.DataFrame:
    described, codes = json.loads(stored.attrs["labels"]), np.asarray(stored)
    columns = {}
    for position, values in enumerate(described["values"]):
        column = pd.Series(np.array([*values, np.nan], object)[codes[:, position]], dtype=object)
        columns[position] = column.astype(float) if values and all(type(each) is float for each in values) else column
    return pd.DataFrame(columns, index=pd.RangeIndex(len(codes))).set_axis(described["columns"], axis=1)


def netcdf_name(name: str) -> str:
    """HDF5 would read a slash as a path."""
    return name.replace("/", "_")
