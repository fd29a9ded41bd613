"""The command line: ``python -m fastnn demo`` and ``python -m fastnn info``."""

import argparse

import fastnn


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fastnn", description=fastnn.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="train a network and run every kernel on the bundled digits")
    commands.add_parser("info", help="print the back end, instruction set and versions")
    if parser.parse_args().command == "info":
        fastnn.show_config()
    else:
        from fastnn._demo import demo

        demo()


if __name__ == "__main__":
    main()
