"""The error of the speed estimates on published measurements: estimates.py CORPUS_FOLDER [--fit]

With --fit it first fits the constants of speeds.toml to the first half, and prints them. The second half is held out.
"""

import math
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import published
from pinwright.engines.llamacpp.catalogue import RATES, Rates

PULL = 0.05  # towards the present constants, so that one which no row depends on stays as it is


def fit(cases):
    data = RATES.model_dump()
    constants = [(table, key, table[key]) for table in (data["cpu"], *data["vendors"].values()) for key in table]

    def loss():
        errors = [abs(math.log(ratio)) for kind in published.ratios(cases, Rates(**data)) for ratio in kind]
        return sum(errors) + PULL * sum(abs(math.log(table[key] / was)) for table, key, was in constants)

    best = loss()
    for step in [1.2] * 6 + [1.08] * 6 + [1.03] * 6:
        for table, key, _ in constants:
            for factor in (step, 1 / step):
                table[key], was = float(f"{table[key] * factor:.3g}"), table[key]
                exceeds_rating = key in ("weights_share", "kv_share") and table[key] > 0.97
                if exceeds_rating or (trial := loss()) >= best:
                    table[key] = was
                else:
                    best = trial
    print(data["cpu"], *data["vendors"].items(), sep="\n")
    return Rates(**data)


if __name__ == "__main__":
    halves = [[(row, published.case(row)) for row in half] for half in published.halves(Path(sys.argv[1]))]
    rates = fit(halves[0]) if "--fit" in sys.argv else RATES
    for name, cases in zip(("calibration", "held out"), halves, strict=True):
        for kind, found in zip(("prefill", "decode"), published.ratios(cases, rates), strict=True):
            spread = f"from {min(found):.2f} to {max(found):.2f} times the measurement"
            print(f"{name}, {kind}: {len(found)} rows, median error {published.median_error(found):.0%}, {spread}")
