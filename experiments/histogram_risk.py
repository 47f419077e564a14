"""The weight's risk against the number of bins, and under the selection rule: python experiments/histogram_risk.py"""

import pandas as pd
from matplotlib import pyplot
from output import CONFIGS, publish

import hmmjax as hj

figure, panels = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
tables = []
for name, panel in ("risk_data_1", panels[0]), ("risk_data_2", panels[1]), ("selection", panels[1]):
    study = hj.run_study(CONFIGS / "histograms" / f"{name}.toml")
    table = study.summary.rename(columns={"model.partition": "partition", "model.bins": "bins"}).assign(study=name)
    table["length"] = table.get("length", study.config["length"])
    table["n MSE"] = table["length"] * table["rmse"] ** 2
    tables.append(table)
    if name == "selection":
        panel.axhline(table["n MSE"][0], color="black", linestyle="--", label="selected, n = 500")
        continue
    for (partition, length), curve in table.groupby(["partition", "length"]):
        panel.loglog(curve["bins"], curve["n MSE"], "o-", label=f"{partition}, n = {length}")
    growth = hj.information_growth([0.3, 0.7], study.config["params"]["density"], partition="regular")[1:]
    panel.loglog(growth["bins"], 1 / growth["information"], ":", color="black", label="1 / J, regular")
    panel.set(title=f"Data {name[-1]}", xlabel="bins", ylabel="n times the mean squared error")
    print(f"J on regular partitions of Data {name[-1]}:", growth["information"].round(4).tolist())
for panel in panels:
    panel.legend()
columns = ["study", "length", "partition", "bins", "bias", "n MSE", "coverage", "no_interval", "failed"]
publish("histogram_risk", pd.concat(tables)[columns], figure)
