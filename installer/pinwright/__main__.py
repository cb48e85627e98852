from pinwright.cli.options import main

main(prog_name="pinwright")
