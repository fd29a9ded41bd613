"""A child process that need not import everything again."""

import multiprocessing


def exit_code(function, *arguments):
    """Minus the signal's number, if one killed it."""
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join(200)
    child.kill()
    return child.exitcode
