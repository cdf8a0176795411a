"""A server written with the Python API: a subclass, tools described by hand, and a conda environment."""

from pathlib import Path

from agora_workbench import (
    CodeExecutionServer,
    ReturnSpec,
    ServerConfig,
    State,
    StateTransition,
    ToolDefinition,
    ToolParameter,
    ToolRegistry,
)
from agora_workbench.code_execution.auth import create_noop_auth_config

HERE = Path(__file__).resolve().parent

MIXED = State("combustion.mixed", "An unburnt mixture of fuel and air", ["premix a fuel", "lean or rich"])
BURNT = State("combustion.burnt", "Products at chemical equilibrium", ["flame temperature", "exhaust composition"])

FUEL = ToolParameter(name="fuel", type=str, description="A formula from GRI-Mech 3.0, such as CH4, C3H8 or H2.")
GAS = [
    ReturnSpec(name="temperature_k", type=float, description="In kelvin."),
    ReturnSpec(name="pressure_pa", type=float, description="In pascals."),
    ReturnSpec(name="mole_fractions", type=dict, description="Each species' share."),
]
TOOLS = [
    ToolDefinition(
        name="make_mixture",
        description="Mix a fuel with air.",
        module="combustion_tools",
        required_parameters=[FUEL],
        optional_parameters=[
            ToolParameter(name="equivalence_ratio", type=float, description="Below 1 is lean.", default=1.0),
            ToolParameter(name="temperature_k", type=float, description="From 200 to 3500.", default=298.15),
            ToolParameter(name="pressure_pa", type=float, description="The default is 1 atm.", default=101_325.0),
        ],
        return_spec=GAS,
        state_transition=StateTransition(produces=[MIXED]),
    ),
    ToolDefinition(
        name="burn",
        description="Burn a mixture to equilibrium with no loss of heat, which gives the adiabatic flame temperature.",
        module="combustion_tools",
        required_parameters=[ToolParameter(name="mixture", type=dict, description="From make_mixture.")],
        optional_parameters=[
            ToolParameter(name="constant", type=str, description="'pressure' or 'volume'.", default="pressure")
        ],
        return_spec=GAS,
        state_transition=StateTransition(requires=[MIXED], produces=[BURNT]),
    ),
    ToolDefinition(
        name="heating_value",
        description="The heat from burning a fuel completely at 25 °C, with the water left as vapour.",
        module="combustion_tools",
        required_parameters=[FUEL],
        return_spec=[ReturnSpec(name="lower_heating_value", type=float, description="In MJ/kg.")],
        affordances=["energy content", "calorific value", "LHV"],
    ),
]


class CombustionServer(CodeExecutionServer):
    def __init__(self) -> None:
        registry = ToolRegistry()
        for tool in TOOLS:
            registry.register_tool(tool)
        config = ServerConfig(
            name="combustion",
            description="Combustion thermochemistry with Cantera, which is already imported as ct.",
            type="conda",
            dependency_file=(HERE / "environment.yml").read_text(encoding="utf-8"),
            dependencies=[str(HERE / "package")],
        )
        super().__init__(config, registry, auth_config=create_noop_auth_config(), states=[MIXED, BURNT], home=HERE)

    def preprocess_code(self, code: str) -> str:
        # A cell magic has to stay on the first line.
        return code if code.lstrip().startswith("%%") else f"import cantera as ct\n{code}"


if __name__ == "__main__":
    CombustionServer().main(default_port=8023)
