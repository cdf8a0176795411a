import math

import pytest
from pytest import approx

from tests.examples.support import error, follow_skill, value
from tests.support.servers import connect

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(900)]

# Three buses joined by equal lines. Of the power sent from one to another, 2/3 goes direct and 1/3 the long way.
TRIANGLE = """
n = define_network('triangle', snapshots=2, freq='3h')
add_components(
    n,
    buses=[{'name': name, 'v_nom': 110} for name in 'abc'],
    lines=[
        {'name': a + b, 'bus0': a, 'bus1': b, 'x': 10, 'r': 1, 's_nom': rating}
        for a, b, rating in [('a', 'b', 500), ('b', 'c', 500), ('a', 'c', 80)]
    ],
    generators=[
        {'name': 'coal', 'bus': 'a', 'carrier': 'coal', 'p_nom': 300, 'marginal_cost': 20, 'capital_cost': 2},
        {'name': 'gas', 'bus': 'b', 'carrier': 'gas', 'p_nom': 300, 'marginal_cost': 50},
    ],
    loads=[{'name': 'city', 'bus': 'c'}],
)
add_time_series(n, [{'name': 'city', 'attribute': 'p_set', 'values': [90, 150]}]);
"""
# At 90 MW coal does it all. At 150 MW line ac binds: 2/3 coal + 1/3 gas = 80 and coal + gas = 150, so coal is 90.
TRIANGLE_COST = 3 * (90 * 20) + 3 * (90 * 20 + 60 * 50)


@pytest.fixture
async def agent(science):
    async with connect(science["energy"], name="energy", session="tests") as agent:
        yield agent


async def test_dispatch_prices_and_costs_of_a_congested_triangle(agent):
    dispatch, costs = await value(agent, f"{TRIANGLE}[run_optimal_power_flow(n), analyze_costs(n)]")
    assert dispatch["objective"] == approx(TRIANGLE_COST)
    assert dispatch["generation_mwh"] == approx({"coal": 3 * 180, "gas": 3 * 60})
    assert dispatch["peak_flow_mw"] == approx({"ab": 30, "bc": 70, "ac": 80})
    assert dispatch["congested_lines"] == ["ac"]
    # One more MW at c, with ac full, takes 2 more of gas and 1 less of coal.
    assert dispatch["mean_price"] == approx({"a": 20, "b": (20 + 50) / 2, "c": (20 + 2 * 50 - 20) / 2})
    assert costs.pop("by_carrier")["coal"] == approx({"operating_cost": 3 * 180 * 20, "capital_cost": 600})
    total = TRIANGLE_COST + 600
    assert costs == approx(
        {
            "total_cost": total,
            "operating_cost": TRIANGLE_COST,
            "capital_cost": 600,
            "demand_mwh": 720,
            "cost_per_mwh": total / 720,
        }
    )


async def test_a_power_flow_checks_the_dispatch_and_does_not_bind_the_next(agent):
    dc, ac = await value(agent, f"{TRIANGLE}run_optimal_power_flow(n)\n[run_power_flow(n, m) for m in ('dc', 'ac')]")
    assert (dc["peak_flow_mw"], dc["losses_mwh"]) == (approx({"ab": 30, "bc": 70, "ac": 80}), 0)
    # Each line loses about r P² / V².
    assert ac["losses_mwh"] == approx(3 * sum(mw**2 for mw in (30, 30, 60, 10, 70, 80)) / 110**2, rel=0.05)
    assert sum(ac["generation_mwh"].values()) == approx(720 + ac["losses_mwh"])
    code = "n.lines.loc['ac', 's_nom'] = 500\nrun_optimal_power_flow(n)['objective']"
    assert await value(agent, code) == approx(720 * 20)


async def test_voltage_at_the_end_of_one_line(agent):
    flow = await value(
        agent,
        """
n = define_network('line', 1)
add_components(n, [{'name': b, 'v_nom': 100} for b in 'ab'], [{'name': 'g', 'bus': 'a'}], [{'name': 'l', 'bus': 'b', 'p_set': 100}], [{'name': 'ab', 'bus0': 'a', 'bus1': 'b', 'x': 20, 's_nom': 90}])
run_power_flow(n)
""",  # noqa: E501
    )
    # With no resistance and no reactive load, V⁴ - V² + (P x / U²)² = 0 in per unit.
    assert flow["min_voltage_pu"]["b"] == approx(math.sqrt((1 + math.sqrt(1 - 4 * 0.2**2)) / 2), abs=1e-5)
    assert flow["overloaded_lines"] == ["ab"]
    assert flow["overloaded_generators"] == []
    code = "n.generators['p_nom'] = 99.0\nrun_power_flow(n)['overloaded_generators']"
    assert await value(agent, code) == ["g"]


@pytest.mark.parametrize("call", ["run_power_flow(n)", "run_power_flow(n, 'dc')", "run_optimal_power_flow(n)"])
async def test_an_outage_that_cuts_off_a_load_is_not_solved_without_it(agent, call):
    outage = "n.lines.loc[['ac', 'bc'], 'active'] = False\n"
    assert "cut off from every generator: ['c']" in await error(agent, TRIANGLE + outage + call)


async def test_a_link_supplies_a_bus_that_has_no_line(agent):
    code = """n.lines.loc[['ac', 'bc'], 'active'] = False
n.add('Link', 'cable', bus0='a', bus1='c', p_nom=200)
run_optimal_power_flow(n)['objective']"""
    assert await value(agent, TRIANGLE + code) == approx(720 * 20)


async def test_a_dated_series_is_matched_by_time_and_costs_are_those_of_the_solution(agent):
    code = """import pandas as pd
hourly = pd.Series(range(24), pd.date_range('2025-01-01', periods=24, freq='h'))[::-1] + 10
run_optimal_power_flow(add_time_series(n, [{'name': 'city', 'attribute': 'p_set', 'values': hourly}]))
solved = n.loads_t.p['city'].tolist()
n.loads_t.p_set *= 2
[solved, analyze_costs(n)['cost_per_mwh']]"""
    assert await value(agent, TRIANGLE + code) == [[10, 13], approx(20 + 600 / (3 * 23))]


async def test_the_ieee_14_bus_case_has_its_published_solution(agent):
    code = "n = load_network(search_data('IEEE')[0]['storage_uri'])\n[run_power_flow(n), analyze_topology(n)]"
    flow, shape = await value(agent, code)
    assert flow["losses_mwh"] == approx(13.393, abs=0.002)
    assert max(flow["generation_mwh"].values()) == approx(232.39, abs=0.01)
    assert flow["min_voltage_pu"]["14"] == approx(1.036, abs=0.001)
    assert (shape["num_buses"], shape["num_branches"], shape["num_loops"]) == (14, 20, 7)
    assert (shape["critical_buses"], len(shape["critical_branches"])) == (["7"], 1)


async def test_expansion_follows_the_screening_curve(agent):
    plan, costs, dispatch = await value(
        agent,
        """
n = define_network('island', snapshots=4)
build = {'bus': 'b', 'p_nom_extendable': True}
plants = [
    {'name': 'base', 'capital_cost': 100, 'marginal_cost': 10, **build},
    {'name': 'peak', 'capital_cost': 25, 'marginal_cost': 60, **build},
]
add_components(n, [{'name': 'b'}], plants, [{'name': 'town', 'bus': 'b', 'p_set': [40, 60, 70, 100]}])
[run_capacity_expansion(n), analyze_costs(n), run_optimal_power_flow(n)]
""",
    )
    # Base pays off for a MW that runs over (100 - 25) / (60 - 10) = 1.5 hours: all up to the second-highest load.
    capital, operating = 70 * 100 + 30 * 25, (40 + 60 + 70 + 70) * 10 + 30 * 60
    assert plan["capacity_mw"] == {"generators": approx({"base": 70, "peak": 30})}
    assert [plan["objective"], costs["total_cost"]] == approx([capital + operating] * 2)
    assert [costs["operating_cost"], dispatch["objective"]] == approx([operating] * 2)
    assert await value(agent, "n.generators[['p_nom', 'p_nom_extendable']].to_numpy().tolist()") == [[0, True]] * 2


async def test_unit_commitment_pays_for_a_start_and_claims_no_prices(agent):
    dispatch, costs = await value(
        agent,
        """
n = define_network('cold start', snapshots=1)
plant = {'name': 'g', 'bus': 'b', 'p_nom': 100, 'marginal_cost': 3, 'committable': True, 'start_up_cost': 7}
add_components(n, [{'name': 'b'}], [{**plant, 'up_time_before': 0}], [{'name': 'town', 'bus': 'b', 'p_set': 10}])
[run_optimal_power_flow(n), analyze_costs(n)]
""",
    )
    assert (dispatch["objective"], costs["total_cost"], dispatch["mean_price"]) == (approx(37), approx(37), {})


async def test_storage_moves_sunshine_to_the_evening(agent):
    objective = await value(
        agent,
        """
n = define_network('battery', snapshots=2)
plants = [{'name': 'sun', 'bus': 'b', 'p_nom': 100}, {'name': 'oil', 'bus': 'b', 'p_nom': 100, 'marginal_cost': 200}]
battery = {'name': 'battery', 'bus': 'b', 'p_nom': 30, 'efficiency_store': 0.9, 'efficiency_dispatch': 0.9}
add_components(n, [{'name': 'b'}], plants, [{'name': 'town', 'bus': 'b', 'p_set': 50}], storage_units=[battery])
add_time_series(n, [{'component': 'Generator', 'name': 'sun', 'attribute': 'p_max_pu', 'values': [1, 0]}])
run_optimal_power_flow(n)['objective']
""",
    )
    assert objective == approx((50 - 30 * 0.9 * 0.9) * 200)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("add_components(n, [{'name': 'd'}], [{'name': 'g', 'bus': 'e'}])", "no bus 'e'"),
        ("add_components(n, [{'name': 'd'}], [{'name': 'g', 'bus': 'd', 'marginal_costs': 1}])", "Try marginal_cost"),
        ("add_components(n, [{'name': 'd'}, {'name': 'a'}])", "already in buses"),
        ("add_components(n, [{'name': 'd', 'v_nom': '110 kV'}])", "must be a number"),
        ("add_time_series(n, [{'name': 'city', 'attribute': 'p_set', 'values': [1]}])", "needs 2 numbers"),
        ("add_time_series(n, [{'name': 'town', 'attribute': 'p_set', 'values': [1, 2]}])", "no component named"),
        ("add_time_series(n, [{'name': 'gas', 'attribute': 'p_max_pu', 'values': [80, 90]}])", "1 is 100%"),
        ("add_components(n, storage_units=[{'name': 's', 'bus': 'a', 'efficiency_store': 90}])", "1 is 100%"),
        ("define_network('backwards', freq='-1h')", "a length of time"),
        ("run_power_flow(n, 'fast')", "'ac' or 'dc'"),
        ("run_capacity_expansion(n)", "Nothing can be built"),
        ("analyze_costs(n)", "no solution"),
        ("export_grid(n)", "no positions"),
        ("n.generators['p_nom'] = 1.0; run_optimal_power_flow(n)", "infeasible"),
        ("n.buses['v_nom'] = 1.0; run_power_flow(n)", "did not converge"),
        (
            "run_optimal_power_flow(n); add_components(n, loads=[{'name': 'l', 'bus': 'a'}]); analyze_costs(n)",
            "changed",
        ),
    ],
)
async def test_bad_input_is_explained_and_adds_nothing(agent, call, message):
    assert message in await error(agent, TRIANGLE + call)
    assert await value(agent, "list(n.buses.index)") == ["a", "b", "c"]


async def test_a_solved_network_survives_a_fork_and_a_batch(agent):
    solved = await agent.run(f"{TRIANGLE}run_optimal_power_flow(n);")
    fork = await agent.call("{n}_new_session", from_session_id=solved["session_id"])
    code = "print(analyze_costs(n)['operating_cost'], run_optimal_power_flow(n)['objective'])"
    assert await agent.output(code, execution_session_id=fork["session_id"]) == f"{TRIANGLE_COST}.0 {TRIANGLE_COST}.0"

    code = "n.lines.loc['ac', 's_nom'] = rating\nresult = run_optimal_power_flow(n)['objective']"
    batch = await agent.call("{n}_parallel_execute", code=code, inputs=[{"rating": 80.0}, {"rating": 100.0}])
    done = await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=120)
    assert [job["result"] for job in done["jobs"]] == approx([TRIANGLE_COST, 720 * 20]), done


async def test_the_skill_solves_the_catalogs_grid(agent):
    _, figures = await follow_skill(agent, "energy-pypsa")
    assert len(figures) == 1
    # Demand averages 0.8 of the 7,500 MW peak.
    assert await value(agent, "sum(dispatch['generation_mwh'].values())") == approx(0.8 * 7500 * 24, rel=1e-3)
