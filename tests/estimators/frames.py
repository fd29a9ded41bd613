"""A table with every kind of column, and the forms in which users hold it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


def mixed(n=240, seed=0):
    """The frame, and a real target that depends on all its columns."""
    rng = np.random.default_rng(seed)
    size, colour, shop = rng.lognormal(size=n), rng.integers(4, size=n), rng.integers(3, size=n)
    rooms, is_new, days = rng.integers(1, 6, size=n), rng.random(n) < 0.4, rng.integers(900, size=n)
    y = np.log(size) + colour % 2 + (shop == 1) + rooms / 3 + is_new + (days % 7 < 2)
    frame = pd.DataFrame(
        {
            "size": size,
            "colour": np.array(["red", "grün", "blue", "1"], object)[colour],
            "shop": pd.Categorical(np.array([30, 4, 200])[shop]),
            "rooms": pd.array(rooms, "Int64"),
            "new": pd.array(is_new, "boolean"),
            "sold": pd.Timestamp("2021-03-01") + pd.to_timedelta(days, "D"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.05), y + rng.normal(0, 0.1, n)


def _polars(frame):
    """It has no categories of integers."""
    columns = pl.from_pandas(frame.astype({"shop": "Int64"}))
    return columns.with_columns(
        pl.col("shop").cast(pl.String).cast(pl.Categorical), pl.col("sold").cast(pl.Date)
    )


def _recoded(frame):
    colours = pd.CategoricalDtype(["red", "unused", "blue", "1", "grün"])
    return frame.astype({"colour": colours}).assign(
        shop=frame["shop"].cat.reorder_categories([200, 4, 30])
    )


FORMS = {
    "polars": _polars,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    # On a copy, since pandas 2 overwrites the gaps among the original dates.
    "arrow dtypes": lambda frame: frame.copy().convert_dtypes(dtype_backend="pyarrow"),
    "recoded": _recoded,
    "floats": lambda frame: frame.astype({"rooms": float, "new": float}).assign(
        shop=frame["shop"].astype(float).astype("category")
    ),
    "objects": lambda frame: frame.astype(dict.fromkeys(["size", "rooms", "new", "sold"], object)),
    "dates as text": lambda frame: frame.assign(sold=frame["sold"].dt.strftime("%Y-%m-%d")),
    "zoned": lambda frame: frame.assign(
        sold=frame["sold"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "empty text": lambda frame: frame.fillna({"colour": ""}),
}
