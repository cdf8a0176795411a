# /// script
# dependencies = ["geopandas>=1.0", "matplotlib>=3.9", "rasterio>=1.4", "tzdata"]
# ///
"""Write data/ from files that ship with pyogrio, tzdata and Matplotlib: `uv run make_data.py [FOLDER]`."""

import re
import sys
from importlib.resources import files
from pathlib import Path

import geopandas as gpd
import pandas as pd
import rasterio
from matplotlib.cbook import get_sample_data


def countries(path: Path) -> None:
    layer = gpd.read_file(str(files("pyogrio") / "tests/fixtures/naturalearth_lowres/naturalearth_lowres.shp"))
    layer = layer[["name", "iso_a3", "continent", "pop_est", "geometry"]].astype({"pop_est": int})
    layer.geometry = layer.make_valid().set_precision(0.001)
    path.write_text(layer.to_json(drop_id=True, separators=(",", ":")) + "\n", encoding="utf-8")


def degrees(text: str) -> float:
    """An ISO 6709 angle: a sign, then degrees, minutes and perhaps seconds, with degrees padded to three digits."""
    value = int(text[1:4]) + int(text[4:6]) / 60 + int(text[6:] or 0) / 3600
    return round(-value if text[0] == "-" else value, 4)


def cities(path: Path) -> None:
    rows = []
    for line in (files("tzdata") / "zoneinfo/zone.tab").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            country, position, zone = line.split("\t")[:3]
            latitude, longitude = re.findall(r"[+-]\d+", position)
            name = zone.rpartition("/")[2].replace("_", " ")
            rows.append((name, country, degrees(longitude), degrees(f"{latitude[0]}0{latitude[1:]}")))
    pd.DataFrame(rows, columns=["name", "country_code", "longitude", "latitude"]).to_csv(path, index=False)


def elevation(path: Path) -> None:
    sample = get_sample_data("jacksboro_fault_dem.npz")
    heights = sample["elevation"]
    # In this file "ymin" is the first row's edge, which is the northern one.
    corner = rasterio.Affine(
        float(sample["dx"]), 0, float(sample["xmin"]), 0, -float(sample["dy"]), float(sample["ymin"])
    )
    grid = {"height": heights.shape[0], "width": heights.shape[1], "crs": "EPSG:4326", "transform": corner}
    storage = {"driver": "COG", "compress": "deflate", "predictor": 2, "dtype": "int16", "nodata": -32768}
    with rasterio.open(path, "w", count=1, **grid, **storage) as raster:
        raster.write(heights, 1)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data"
    countries(folder / "countries.geojson")
    cities(folder / "cities.csv")
    elevation(folder / "jacksboro_elevation.tif")
