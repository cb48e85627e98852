"""The error of the speed estimates on published measurements: estimates.py CORPUS_FOLDER [--fit]

With --fit it fits the constants of speeds.toml to speeds.json, and prints them. It then leaves speeds-2.json unread,
so that those reports stay held out.
"""

import math
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import published
from pinwright.engines.llamacpp.catalogue import RATES, Rates

PULL = 0.15  # towards the present constants, so that no single row decides one


def fit(cases):
    data = RATES.model_dump()
    constants = [(table, key, table[key]) for table in (data["cpu"], *data["vendors"].values()) for key in table]
    constants.append((data, "exchange_ms", data["exchange_ms"]))

    def loss():
        errors = [abs(math.log(ratio)) for kind in published.ratios(cases, Rates(**data)) for ratio in kind]
        return sum(errors) + PULL * sum(abs(math.log(table[key] / was)) for table, key, was in constants)

    best = loss()
    for step in [1.2] * 6 + [1.08] * 6 + [1.03] * 6:
        for table, key, _ in constants:
            for factor in (step, 1 / step):
                was = table[key]
                table[key] = float(f"{was * factor:.3g}")
                exceeds_rating = key in ("weights_share", "kv_share") and table[key] > 0.97
                if exceeds_rating or (trial := loss()) >= best:
                    table[key] = was
                else:
                    best = trial
    print(f"exchange_ms = {data['exchange_ms']}", data["cpu"], *data["vendors"].items(), sep="\n")
    return Rates(**data)


def report(name, found):
    print(
        f"{name}: {len(found)} rows, median error {published.median_error(found):.0%}, "
        f"{published.far_off(found)} off by over 40%, from {min(found):.2f} to {max(found):.2f} times the measurement"
    )


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    cases = [(row, published.case(row)) for row in published.rows(corpus)]
    prefill, decode = published.ratios(cases, fit(cases) if "--fit" in sys.argv else RATES)
    report("speeds.json, prefill", prefill)
    report("speeds.json, decode", decode)
    if "--fit" not in sys.argv:
        report("speeds-2.json, held out, decode", published.held_out_ratios(corpus))
