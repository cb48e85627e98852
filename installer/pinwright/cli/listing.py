"""Every command, with its options."""

import click

from pinwright.cli.options import (
    FILE,
    as_json,
    ci,
    command,
    engine,
    machine,
    main,
    name,
    profile,
    profile_names,
    request,
    require,
    sets,
    update,
    yes,
)

__all__ = ["main"]

command(
    "setup:setup",
    "Install, configure and validate an engine and a model. With neither --yes nor --from it asks.",
    ["setup", "setup --yes --model qwen3-4b --context 16K", "setup --from pinwright.toml", "setup --update --restart"],
    yes,
    update,
    click.option("--restart", is_flag=True, help="Stop a running profile to validate it, then start it again."),
    click.option("--dry-run", is_flag=True, help="The same as `plan`."),
    *request, machine, ci, require, as_json,
)  # fmt: skip
command(
    "plan:plan",
    "Show what setup would do, and change nothing.",
    ["plan --engine strata --context 1M", "plan --update"],
    update,
    *request,
    machine,
    as_json,
)
command(
    "validate:validate",
    "Check a profile, a request, or engine config FILES.",
    ["validate", "validate --ci --from pinwright.toml --machine a.json --machine b.json", "validate strata-iq3_s.json"],
    click.argument("files", type=FILE, nargs=-1),
    *request,
    click.option(
        "--machine", "machines", type=FILE, multiple=True, help="Predict for this machine file. May be repeated."
    ),
    ci,
    click.option("--junit", type=FILE, help="Write a JUnit XML report."),
    require,
    as_json,
)
command(
    "setup:adopt",
    "Make a profile from an engine config or command line.",
    ["adopt ~/Strata/strata-iq3_s.json --name strata", "adopt run-llama.sh"],
    click.argument("file", type=FILE),
    *request,
    machine,
    yes,
    as_json,
)
detach = click.option("--detach", "-d", is_flag=True, help="Run it in the background, and return once it answers.")
command("serving:start", "Run a profile's engine.", ["start", "start coder --detach"], profile, name, detach, as_json)
command(
    "serving:stop",
    "Stop a profile's engine, and all that it started.",
    ["stop", "stop --all"],
    profile, name, click.option("--all", is_flag=True, help="Every profile."), as_json,
)  # fmt: skip
command(
    "serving:logs",
    "Show the log of the running or last engine.",
    ["logs", "logs coder --follow"],
    profile, name, click.option("--follow", "-f", is_flag=True, help="Go on until the engine ends."), as_json,
)  # fmt: skip
command(
    "serving:service",
    "Start a profile at login, or no longer.",
    ["service enable", "service disable coder"],
    click.argument("action", type=click.Choice(["enable", "disable"], case_sensitive=False)), profile, name, as_json,
)  # fmt: skip
command(
    "serving:serve",
    "Serve several profiles at one address.",
    ["serve chat coder --detach", "serve chat coder --set server.port=8090"],
    click.argument("profiles", nargs=-1, required=True, shell_complete=profile_names),
    click.option("--name", metavar="NAME", help="The router's own profile.  [default: serve]"),
    detach, sets, yes, as_json,
)  # fmt: skip
command(
    "connect:connect",
    "Check a profile with a client's requests, and give its settings. CLIENT is claude, codex, opencode, aider, "
    "continue, openai or anthropic.",
    ["connect claude --run", "connect openai --name coder", "connect aider --run -- main.py"],
    click.argument("client"),
    click.argument("args", nargs=-1),
    name,
    click.option("--model", metavar="NAME", help="Which of a router's models.  [default: its first]"),
    click.option("--run", is_flag=True, help="Start the client with the settings, and with ARGS."),
    click.option("--yes", "-y", is_flag=True, help="Take a mended chat template, where one is needed."),
    as_json,
)
command(
    "profiles:prune",
    "Free builds, caches and downloads that nothing needs.",
    ["prune --dry-run", "prune --yes"],
    click.option("--dry-run", is_flag=True, help="Only show what would go."), yes, as_json,
)  # fmt: skip
command(
    "profiles:status",
    "Show profiles, with their history and hand edits.",
    ["status", "status default --json", "status default --key"],
    profile,
    name,
    click.option("--key", is_flag=True, help="Print only the profile's API key, if it has one."),
    machine,
    as_json,
)
command(
    "profiles:rollback",
    "Return to the previous engine and config.",
    ["rollback default"],
    profile,
    name,
    machine,
    yes,
    as_json,
)
command(
    "profiles:remove",
    "Delete a profile, and downloads that nothing else uses.",
    ["remove default"],
    profile,
    name,
    yes,
    as_json,
)
command(
    "models:models",
    "List the models that fit, and those already on disk.",
    ["models", "models --use coding"],
    click.option(
        "--use",
        type=click.Choice(["chat", "coding", "vision", "embedding"], case_sensitive=False),
        help="Only models for this.",
    ),
    machine,
    as_json,
)
command(
    "tune:tune",
    "Race settings on the real engine, and keep a clear winner.",
    ["tune", "tune coder --budget 600"],
    profile,
    name,
    click.option(
        "--budget",
        type=click.FloatRange(1, 86400),
        default=300,
        metavar="SECONDS",
        help="For the race.  [default: 300]",
    ),
    yes,
    as_json,
)
command("machine:detect", "Show what this machine has.", ["detect", "detect --json > machine.json"], machine, as_json)
command(
    "machine:probe",
    "Measure how much RAM the driver will pin.",
    ["probe", "probe --cap-gib 16"],
    click.option("--cap-gib", type=click.FloatRange(0.001, 1e6), help="Stop here.  [default: 75% of RAM]"),
    as_json,
)
command(
    "machine:explain",
    "Name the cause of a failure in LOG (- for standard input).",
    ["explain server.log", 'explain --text "cudaHostRegister failed: out of memory"'],
    click.argument("log", type=click.File("rb"), required=False),
    click.option("--text", help="A pasted message, in place of a log."),
    engine, machine, as_json,
)  # fmt: skip
command("machine:schema", "Print the JSON Schema of the TOML file.", ["schema > pinwright.schema.json"], as_json)
