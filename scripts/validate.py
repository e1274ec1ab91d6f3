"""Check estimators against known evidences. Exits with 1 if any is reliable and wrong, or raises.

python scripts/validate.py --seeds 20
python scripts/validate.py --estimators bridge dynesty --models shells eggbox
python scripts/validate.py --file models.py  # it defines MODELS = {"name": (model, log_z)}
"""

import argparse
import runpy
import sys

from nestkit import NestkitError
from nestkit.validation import ESTIMATORS, known_models, validate


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--estimators", nargs="+", default=ESTIMATORS)
    parser.add_argument("--models", nargs="+", help="names; by default all")
    parser.add_argument("--file", help="a Python file whose MODELS replace the plug-in models")
    args = parser.parse_args()
    try:
        models = runpy.run_path(args.file).get("MODELS", {}) if args.file else known_models()
        if unknown := set(args.models or ()) - set(models):
            parser.error(f"there is no model {unknown.pop()!r}; choose from {list(models)}")
        selected = {name: models[name] for name in args.models or models}
        report = validate(selected, args.estimators, seeds=args.seeds)
    except (NestkitError, OSError) as error:
        parser.error(str(error))
    print(report, report.table(by_model=False), sep="\n\n")
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
