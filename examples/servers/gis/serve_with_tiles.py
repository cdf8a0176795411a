"""The gis server, and map tiles of the rasters in data/. It needs the `geo` extra, and takes `--host` and `--port`."""

import sys
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlencode

from agora_workbench.cli.workbench_file import load_server
from agora_workbench.errors import MissingExtraError

try:
    from fastapi import FastAPI, HTTPException, Request
    from fastapi.responses import JSONResponse, Response
    from rio_tiler.io import Reader
    from starlette.concurrency import run_in_threadpool
    from starlette.types import Receive, Scope, Send
    from titiler.core.errors import DEFAULT_STATUS_CODES, add_exception_handlers
    from titiler.core.factory import TilerFactory
except ImportError:
    sys.exit(f"error: {MissingExtraError('Serving map tiles', 'geo')}")

HERE = Path(__file__).resolve().parent
# Rasters are opened outside the sandbox, so only these are served: never a caller's URL or a session's file.
RASTERS = {path.stem: path for path in sorted((HERE / "data").iterdir()) if path.suffix.lower() in (".tif", ".tiff")}
PREFIX = "/rasters/{raster}"
# TiTiler's other options, such as buffers and band arithmetic, would let a caller ask for unbounded work.
OPTIONS = ("bidx", "rescale", "colormap_name", "tilesize")


def raster_path(raster: str) -> str:
    if raster not in RASTERS:
        raise HTTPException(404, f"There is no such raster. Choose from: {', '.join(RASTERS)}.")
    return str(RASTERS[raster])


class TilesOnly(TilerFactory):
    def register_routes(self) -> None:
        self.info()
        self.tile()
        self.tilejson()


tiler = FastAPI(openapi_url=None)
tiler.include_router(TilesOnly(path_dependency=raster_path, router_prefix=PREFIX).router, prefix=PREFIX)
add_exception_handlers(tiler, DEFAULT_STATUS_CODES)


class TilerResponse(Response):
    """Lets TiTiler answer a request that has passed the server's Host, Origin and token checks."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outer_routing = ("router", "route", "endpoint", "path_params")
        await tiler({key: value for key, value in scope.items() if key not in outer_routing}, receive, send)


async def tiles(request: Request) -> Response:
    query = request.query_params
    if set(query) - set(OPTIONS) or set(query.getlist("tilesize")) - {"256", "512"} or len(query.multi_items()) > 10:
        return JSONResponse({"detail": f"The options are {', '.join(OPTIONS)} (256 or 512), up to 10 in all."}, 400)
    return TilerResponse()


@cache
def style(raster: str) -> tuple[str, list[float]]:
    """Options that stretch a single band over a colour scale, and the raster's bounds in degrees."""
    with Reader(raster_path(raster)) as reader:
        bounds = list(reader.get_geographic_bounds("EPSG:4326"))
        if reader.dataset.count >= 3 and reader.dataset.dtypes[0] == "uint8":
            return "", bounds
        [band] = reader.statistics(indexes=1).values()
    return "?" + urlencode({"bidx": 1, "rescale": f"{band.min:g},{band.max:g}", "colormap_name": "terrain"}), bounds


server = load_server(HERE / "workbench.yaml")
server.add_route("/rasters/{rest:path}", tiles, methods=["GET"])


@server.mcp.tool(annotations={"readOnlyHint": True})
async def gis_list_tile_layers() -> dict:
    """List the rasters that are served as map tiles, with the URLs that a user can add to QGIS or a web map."""
    layers = {}
    for name in RASTERS:
        options, bounds = await run_in_threadpool(style, name)
        base = f"{server.public_url()}/rasters/{quote(name)}"
        layers[name] = {
            "xyz": f"{base}/tiles/WebMercatorQuad/{{z}}/{{x}}/{{y}}.png{options}",
            "tilejson": f"{base}/WebMercatorQuad/tilejson.json{options}",
            "bounds": bounds,
        }
    return layers


if __name__ == "__main__":
    server.main(default_port=8021)
