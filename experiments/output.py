"""Where the experiments find their configs, and put their tables and figures."""

from pathlib import Path

import matplotlib

matplotlib.use("Agg")

CONFIGS = Path(__file__).parents[1] / "configs"
RESULTS = Path("results")


def publish(name, table, figure):
    RESULTS.mkdir(exist_ok=True)
    table.to_csv(RESULTS / f"{name}.csv", index=False)
    figure.savefig(RESULTS / f"{name}.png", dpi=130)
    print(table.to_string(index=False, float_format="{:.5g}".format, na_rep=""))
    print(f"\nWrote {RESULTS / name}.csv and .png")
