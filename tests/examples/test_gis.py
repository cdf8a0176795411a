import io
import math

import httpx2
import pytest
from PIL import Image
from pytest import approx

from tests.examples.support import SERVERS, error, follow_skill, python_with_extras, run, running, value
from tests.support.servers import connect
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(900)]

RADIUS_M = 6_378_137
EARTH_KM2 = 510_065_621.7
SETUP = """
import geopandas as gpd, numpy as np, rasterio, shapely
def shapes(*wkt, crs='EPSG:4326'):
    return layer_from_table([{'geometry': each} for each in wkt], crs=crs)
def catalog(name):
    return search_data(name)[0]['storage_uri']
"""


@pytest.fixture
async def agent(science):
    async with connect(science["gis"], name="gis", session="tests") as agent:
        await agent.output(SETUP)
        yield agent


@pytest.mark.parametrize(
    ("places", "metres"),
    [
        ((0, 0, 1, 0), math.radians(1) * RADIUS_M),
        ((179.5, 0, -179.5, 0), math.radians(1) * RADIUS_M),
        ((0, 0, 0, 90), 10_001_965.729),  # The WGS 84 quarter meridian.
        ((144.42486789, -37.95103342, 143.92649553, -37.65282114), 54_972.271),  # Flinders Peak to Buninyong.
    ],
)
async def test_known_distances(agent, places, metres):
    line = "LINESTRING ({} {}, {} {})".format(*places)
    code = f"[geodesic_distance{places}, measure_layer(shapes({line!r}))['length_km'].item() * 1000]"
    assert await value(agent, code) == approx([metres, metres], abs=0.005)


async def test_known_areas_in_any_coordinate_system(agent):
    areas = await value(
        agent,
        """
boxes = shapes(shapely.box(-180, -90, 180, 90), shapely.box(0, 0, 90, 90), shapely.box(0, 0, 1, 1))
square = shapes(shapely.box(495_000, 6_650_000, 505_000, 6_660_000), crs='EPSG:32632')
[measure_layer(each)['area_km2'].tolist() for each in (boxes, square, reproject(square, 'EPSG:3857'))]
""",
    )
    assert areas[0] == approx([EARTH_KM2, EARTH_KM2 / 8, 12_308.46], rel=1e-6)
    # UTM shrinks lengths by 0.9996 on its central meridian.
    assert areas[1] + areas[2] == approx([100 / 0.9996**2] * 2, rel=1e-4)


async def test_the_catalogs_countries_have_their_published_areas(agent):
    code = "measure_layer(load_layer(catalog('countries'))).set_index('name')['area_km2'].to_dict()"
    areas = await value(agent, code)
    published = {"Germany": 357_600, "Brazil": 8_515_800, "Australia": 7_692_000, "Russia": 17_098_000}
    assert {name: areas[name] for name in published} == approx(published, rel=0.01)


async def test_reprojection_follows_the_projections_formulas(agent):
    code = "[shapely.get_coordinates(reproject(shapes(p), c).geometry)[0].tolist() for p, c in pairs]"
    mercator, utm = await value(agent, f"pairs = [('POINT (10 60)', 'EPSG:3857'), ('POINT (9 0)', 'utm')]\n{code}")
    assert mercator == approx([RADIUS_M * math.radians(10), RADIUS_M * math.log(math.tan(math.radians(75)))])
    assert utm[0] == approx(500_000)


@pytest.mark.parametrize("place", ["0 0", "25 70", "179.99 -17", "-180 60", "0 90", "40 -89.8"])
async def test_a_buffer_is_a_true_circle_anywhere(agent, place):
    code = f"circle = buffer_layer(shapes('POINT ({place})'), 50_000)\nmeasure_layer(circle)['area_km2'].item()"
    assert await value(agent, code) == approx(math.pi * 50**2, rel=1e-3)


async def test_buffers_are_in_ground_metres_even_in_web_mercator(agent):
    area, crs, shrunk = await value(
        agent,
        """
corridor = buffer_layer(reproject(shapes('LINESTRING (10 60, 10 61)'), 'EPSG:3857'), 1000)
square = shapes(shapely.box(495_000, 0, 505_000, 10_000), None, crs='EPSG:32632')
[measure_layer(corridor)['area_km2'].item(), corridor.crs.to_epsg(), buffer_layer(square, -1000).area[0] / 1e6]
""",
    )
    assert (area, crs, shrunk) == (approx(2 * 111.42 + math.pi, rel=1e-3), 3857, approx(64, rel=1e-3))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3832"])
async def test_a_track_across_the_antimeridian_goes_the_short_way(agent, crs):
    area, met = await value(
        agent,
        f"""
track = reproject(shapes('LINESTRING (179 0, -179 0)'), {crs!r})
places = shapes(*(shapely.box(x, -1, x + 0.2, 1) for x in (179.5, 0, -179.5)))
[measure_layer(buffer_layer(track, 10_000))['area_km2'].item(), spatial_join(places, track).index.tolist()]
""",
    )
    assert (area, met) == (approx(222.64 * 20 + math.pi * 10**2, rel=1e-3), [0, 2])


async def test_the_equator_goes_round_and_a_pacific_square_has_four_sides(agent):
    code = "spatial_join(load_layer(catalog('countries')), shapes('LINESTRING (-180 0, 180 0)'))['name'].tolist()"
    assert {"Ecuador", "Kenya", "Indonesia"} <= set(await value(agent, code))
    code = "measure_layer(reproject(shapes(shapely.box(179.5, 0, 180.5, 1)), 'EPSG:3832'))['length_km'].item()"
    assert await value(agent, code) == approx(2 * (111.31 + 110.57), rel=1e-3)


async def test_a_wide_box_and_an_outline_that_crosses_itself(agent):
    code = "rows = measure_layer(shapes(shapely.box(-170, 0, 170, 1), 'POLYGON ((0 0, 1 1, 1 0, 0 1, 0 0))'))\n"
    box, bow_tie = await value(agent, code + "rows[['area_km2', 'length_km']].to_numpy().tolist()")
    assert box == approx([340 * 12_308.46, 2 * (340 * 111.31 + 110.57)], rel=1e-3)
    assert bow_tie[0] == approx(12_308.46 / 2, rel=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        "name;lat;lon\nKöln;50,94;6,96\nAtlantis;;\n".encode("cp1252"),
        "name,Lat, Long\nKöln,50.94, 6.96\nAtlantis,NA, \n".encode("utf-8-sig"),
        b'wkt\nPOINT (6.96 50.94)\n""\n',
    ],
)
async def test_csv_files_as_spreadsheets_save_them(agent, content):
    code = f"open('places.csv', 'wb').write({content!r})\nplaces = load_layer('places.csv')\n"
    found = await value(agent, code + "[[p and p.wkt for p in places.geometry], places.get('name', ['Köln'])[0]]")
    assert found == [["POINT (6.96 50.94)", None], "Köln"]


async def test_utm_suits_a_raster_and_a_map_over_the_whole_world(agent):
    code = "describe_raster(reproject_raster(catalog('elevation'), 'utm', 'utm.tif'))['crs']"
    assert await value(agent, code) == "EPSG:32616"
    drawn = await agent.run(
        "draw_map(reproject(shapes('POINT (13 52)'), 'utm'), background=load_layer(catalog('countries')))"
    )
    assert (drawn["success"], drawn["stderr"]) == (True, "")


async def test_a_join_finds_each_citys_country_across_coordinate_systems(agent):
    found, crs = await value(
        agent,
        """
cities = load_layer(catalog('cities.csv')).query("name in ['Paris', 'Windhoek', 'Denver', 'Bermuda']")
joined = spatial_join(reproject(cities, 'EPSG:3857'), load_layer(catalog('countries')), 'within', how='left')
[joined.fillna({'name_right': ''}).set_index('country_code')['name_right'].to_dict(), joined.crs.to_epsg()]
""",
    )
    assert found == {"FR": "France", "NA": "Namibia", "US": "United States of America", "BM": ""}
    assert crs == 3857


async def test_zonal_statistics_of_a_raster_that_can_be_summed_by_eye(agent):
    rows, warped = await value(
        agent,
        """
grid = dict(width=4, height=4, count=1, dtype='int16', crs='EPSG:32632', nodata=5)
with rasterio.open('grid.tif', 'w', transform=rasterio.Affine(100, 0, 500_000, 0, -100, 400), **grid) as file:
    file.write(np.arange(16).reshape(4, 4), 1)
boxes = [(500_000, 200, 500_200, 400), (500_300, -500, 501_000, 200), (600_000, 0, 600_100, 100)]
zones = reproject(shapes(*(shapely.box(*each) for each in boxes), crs='EPSG:32632'), 'EPSG:4326')
table = zonal_statistics(zones, 'grid.tif')[['count', 'min', 'max', 'sum', 'mean']].fillna(-1)
[table.to_numpy().tolist(), describe_raster(reproject_raster('grid.tif', 'EPSG:4326', agora_output('warped.tif')))]
""",
    )
    # The top left holds 0, 1, 4 and the missing 5; the second zone overhangs 11 and 15; the third is off the raster.
    assert rows == [[3, 0, 4, 5, approx(5 / 3)], [2, 11, 15, 26, 13], [0, -1, -1, -1, -1]]
    assert (warped["crs"], warped["nodata"], warped["bounds"][0]) == ("EPSG:4326", 5, approx(9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("geodesic_distance(35, 139, 0, 0)", "Longitude comes first"),
        ("layer_from_table([{'x': 500000, 'y': 6650000}])", "give their crs"),
        ("layer_from_table([{'east': 1, 'north': 2}])", "['east', 'north']"),
        ("measure_layer(gpd.GeoDataFrame(geometry=[shapely.Point(0, 0)]))", "no coordinate system"),
        ("buffer_layer(shapes('POINT (0 0)'), 1e9)", "5,000,000 metres"),
        ("layer_from_table([{'lon': '6°57′E', 'lat': 50}])", "decimal numbers"),
        ("reproject(shapes('POINT (0 0)')[:0], 'utm')", "no features"),
        ("load_layer('nowhere.geojson')", "search_data"),
        ("zonal_statistics(shapes('POINT (0 0)'), catalog('elevation'), band=2)", "1 to 1"),
        ("draw_map(shapes('POINT (0 0)'), column='height')", "no column 'height'"),
    ],
)
async def test_bad_input_is_explained(agent, call, message):
    assert message in await error(agent, call)


async def test_the_skill_draws_its_maps(agent):
    printed, figures = await follow_skill(agent, "gis-analysis")
    # From Berlin: Prague is 280 km, Vienna 524 km and Amsterdam 577 km, but Brussels 651 km.
    assert all(city in printed for city in ("Prague", "Vienna", "Amsterdam")) and "Brussels" not in printed
    assert len(figures) == 2
    # A circle of 3 km holds that many cells of 92.5 by 74.5 m.
    assert await value(agent, "zones['count'].tolist()") == approx([math.pi * 3000**2 / (92.5 * 74.5)] * 2, rel=0.01)


async def test_tiles_show_the_raster_in_its_place(tmp_path):
    command = [python_with_extras(), SERVERS / "gis/serve_with_tiles.py"]
    with running(command, free_port(), tmp_path) as url, httpx2.Client(trust_env=False, timeout=120) as http:
        async with connect(url, name="gis") as agent:
            layer = (await agent.call("gis_list_tile_layers"))["jacksboro_elevation"]
            assert await value(agent, "round(geodesic_distance(0, 0, 1, 0))") == 111_319
        west, south, east, north = layer["bounds"]
        x = int(((west + east) / 2 + 180) / 360 * 2**12)
        y = int((1 - math.asinh(math.tan(math.radians((south + north) / 2))) / math.pi) / 2 * 2**12)

        address = layer["xyz"].format(z=12, x=x, y=y)
        tile = Image.open(io.BytesIO(http.get(address).raise_for_status().content)).convert("RGBA")
        assert (tile.size, tile.getextrema()[3]) == ((256, 256), (255, 255))
        assert len(tile.getcolors(256 * 256)) > 50
        [template] = http.get(layer["tilejson"]).raise_for_status().json()["tiles"]
        assert http.get(template.format(z=12, x=x, y=y)).status_code == 200

        assert http.get(layer["xyz"].format(z=12, x=0, y=0)).status_code == 404
        assert http.get(address.replace("jacksboro_elevation", "other")).status_code == 404
        assert http.get(f"{address}&tilesize=4096").status_code == 400
        assert http.get(address, headers={"Origin": "https://elsewhere.example"}).status_code == 403


def test_without_the_extra_the_tile_server_names_it():
    hide = "import runpy, sys; sys.modules['titiler'] = sys.modules['fastapi'] = None"
    code = f"{hide}\ntry: runpy.run_path(sys.argv[1])\nexcept SystemExit as stop: print(stop)"
    assert "--extra geo" in run(python_with_extras(), "-c", code, SERVERS / "gis/serve_with_tiles.py")
