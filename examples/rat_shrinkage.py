"""Tumours in 71 groups of rats (Tarone 1982): one rate, 71 rates, or a population of rates?"""

from pathlib import Path

import numpy as np

import nestkit as nk

table_path = Path(__file__).with_name("rat_tumours.csv")
tumours, rats = np.loadtxt(table_path, delimiter=",", skiprows=1, unpack=True)

model = nk.models.HierarchicalBinomial(tumours, rats)
run = nk.sample(model, seed=1)
results = {
    "pooled": nk.models.PooledBinomial(tumours, rats).exact(),
    "separate": nk.models.SeparateBinomial(tumours, rats).exact(),
    "hierarchical": run,
}
print(nk.compare(results), run.summary(), sep="\n\n")

groups = model.groups(run, seed=1)
print(
    f"\nThe last group, {tumours[-1]:.0f} of {rats[-1]:.0f}, shrinks from "
    f"{groups.observed[-1]:.3f} to {groups.mean[-1]:.3f} ± {groups.sd[-1]:.3f}."
)
low, high = model.predict(run, 20, seed=1).interval(0.9)
print(f"A new group of 20 rats would have {low:.0f} to {high:.0f} tumours (90% interval).")
