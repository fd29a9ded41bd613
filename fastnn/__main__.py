"""The command line: ``python -m fastnn demo``, ``info`` and ``bench``."""

import argparse

import fastnn
from fastnn._cli.bench.options import add_options


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m fastnn", description=fastnn.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="train a network and run every kernel on the bundled digits")
    commands.add_parser("info", help="print the back end, instruction set and versions")
    about = "time the kernels beside this machine's ceilings and the installed peers"
    bench_parser = commands.add_parser("bench", help=about, description=about)
    add_options(bench_parser)
    arguments = parser.parse_args(argv)
    if arguments.command == "info":
        fastnn.show_config()
    elif arguments.command == "demo":
        from fastnn._cli.demo import demo

        demo()
    else:
        from fastnn._cli.bench.command import bench

        try:
            bench(arguments)
        except (ValueError, ImportError, MemoryError, RuntimeError) as error:
            bench_parser.exit(2, f"{bench_parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()
