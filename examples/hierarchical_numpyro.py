"""Are 71 tumour rates beta or logit-normal? Two NumPyro models with one parameter per group.

The counts are from Tarone (1982). It needs `numpyro`.
"""

from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

import nestkit as nk

table_path = Path(__file__).with_name("rat_tumours.csv")
tumours, rats = np.loadtxt(table_path, int, delimiter=",", skiprows=1, unpack=True)


def beta_model(rats, tumours):
    mean = numpyro.sample("mean", dist.Uniform(0, 1))
    size = numpyro.sample("inverse_root_size", dist.Uniform(0, 1)) ** -2
    with numpyro.plate("groups", len(rats)):
        rate = numpyro.sample("rate", dist.Beta(mean * size, (1 - mean) * size))
        numpyro.sample("tumours", dist.Binomial(rats, rate), obs=tumours)


def logit_normal_model(rats, tumours):
    mean = numpyro.sample("mean", dist.Normal(0, 1.5))
    scale = numpyro.sample("scale", dist.HalfNormal(1.5))
    with numpyro.plate("groups", len(rats)):
        logit = numpyro.sample("logit", dist.Normal(mean, scale))
        numpyro.sample("tumours", dist.Binomial(rats, logits=logit), obs=tumours)


runs = {
    name: nk.sample(nk.adapters.from_numpyro(model, rats, tumours), seed=1, target_error=0.05)
    for name, model in {"beta": beta_model, "logit-normal": logit_normal_model}.items()
}
print(nk.compare(runs))
