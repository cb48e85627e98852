"""`models`."""

from pinwright.cli.handling import Options, machine_of
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import show_table
from pinwright.commands import models
from pinwright.units import short_tokens, size


def run_models(terminal: Terminal, options: Options) -> int:
    rows = models.models(machine_of(options["machine"]), options["use"])
    if terminal.as_json:
        terminal.result({"models": rows}, [])
        return 0
    for engine in dict.fromkeys(row["engine"] for row in rows):
        own = [row for row in rows if row["engine"] == engine and (row["path"] or not row["superseded"])]
        fitting = [row for row in own if row["fits"]]
        terminal.heading(engine)
        cells = [
            [
                row["id"],
                ", ".join(row["uses"]),
                size(row["bytes"]),
                short_tokens(row["context"]),
                f"{row['decode_tps']:.{int(row['decode_tps'] < 10)}f}" if row["decode_tps"] else "",
                "yes" if row["path"] else "",
            ]
            for row in fitting
        ]
        show_table(terminal, ["Model", "For", "Size", "Context", "Tokens/s", "On disk"], cells)
        for row in own:
            if row["path"] and not row["fits"]:
                terminal.prose(f"{row['id']}: {row['why']}", indent=2)
        if unfit := [row for row in own if not row["fits"] and not row["path"]]:
            terminal.prose(
                f"Too large here: {', '.join(row['id'] for row in unfit)}." if fitting else unfit[0]["why"], indent=2
            )
    terminal.line()
    terminal.prose("Speeds are estimates. Set one up with: pinwright setup --yes --model MODEL")
    return 0
