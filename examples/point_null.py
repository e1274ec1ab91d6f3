"""A Gaussian point null, and Lindley's paradox: a wide enough alternative always loses."""

import nestkit as nk

models = nk.models.point_null(5, sd=2, tau=3)
print(nk.compare({name: model.exact() for name, model in models.items()}))

print("\nA result of 2.5 sigma, against alternatives of width 1, 10 and 1000:")
report = nk.sensitivity(nk.models.point_null(2.5, sd=1, tau=1), widths=[10, 1000])
print(report, end="\n\n")
for width in (1, 10, 1000):
    print(f"tau = {width}:", report[width].bayes_factor("alternative", "null"))
