"""Media types by extension. The table is ours, so that a catalog is the same on every machine."""

import mimetypes

_EXTENSIONS = {
    "application/geo+json": "geojson",
    "application/geopackage+sqlite3": "gpkg",
    "application/gzip": "gz tgz",
    "application/json": "json topojson",
    "application/pdf": "pdf",
    "application/toml": "toml",
    "application/vnd.apache.arrow.file": "arrow feather",
    "application/vnd.google-earth.kml+xml": "kml",
    "application/vnd.ms-excel": "xls",
    "application/vnd.ms-excel.sheet.macroEnabled.12": "xlsm",
    "application/vnd.oasis.opendocument.spreadsheet": "ods",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": "pptx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.shp": "shp",
    "application/vnd.sqlite3": "sqlite sqlite3 db",
    "application/x-avro": "avro",
    "application/x-bzip2": "bz2",
    "application/x-grib": "grib grib2 grb grb2",
    "application/x-hdf5": "h5 hdf5",
    "application/x-ipynb+json": "ipynb",
    "application/x-matlab-data": "mat",
    "application/x-ndjson": "jsonl ndjson",
    "application/x-netcdf": "nc nc4",
    "application/x-npy": "npy",
    "application/x-npz": "npz",
    "application/x-orc": "orc",
    "application/x-parquet": "parquet pq geoparquet",
    "application/x-stata-dta": "dta",
    "application/x-tar": "tar",
    "application/x-xz": "xz",
    "application/xml": "xml",
    "application/yaml": "yaml yml",
    "application/zip": "zip",
    "application/zstd": "zst",
    "audio/flac": "flac",
    "audio/mpeg": "mp3",
    "audio/wav": "wav",
    "chemical/x-cif": "cif",
    "chemical/x-mdl-molfile": "mol",
    "chemical/x-mdl-sdfile": "sdf",
    "chemical/x-pdb": "pdb",
    "image/fits": "fits",
    "image/gif": "gif",
    "image/jpeg": "jpg jpeg",
    "image/png": "png",
    "image/svg+xml": "svg",
    "image/tiff": "tif tiff",
    "image/webp": "webp",
    "text/csv": "csv",
    "text/html": "html htm",
    "text/markdown": "md",
    "text/plain": "txt log",
    "text/tab-separated-values": "tsv tab",
    "text/x-fasta": "fasta fa",
    "text/x-python": "py",
    "video/mp4": "mp4",
}
_TYPES = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions.split()}
UNKNOWN = "application/octet-stream"


def media_type(name: str) -> str:
    stem, _, extension = name.rpartition(".")
    return _TYPES.get(extension.lower() if stem else "", UNKNOWN)


def guess_media_type(name: str) -> str:
    """For a file that we hand on, where the machine's table is better than none."""
    if (known := media_type(name)) != UNKNOWN:
        return known
    kind, packing = mimetypes.guess_type(f"/{name}")
    return kind if kind and not packing else UNKNOWN
