"""Load seeded mutations of the committed files: `python -m tests.files.mutate`.

Damaged bytes must raise ValueError or load as the original. With the checksum repaired, a file
must raise ValueError, or give a model that can be used with nothing worse than that. The process
runs under a cap on memory, and is killed if one case takes too long.
"""

import argparse
import collections
import copy
import faulthandler
import functools
import random
import re
import resource
import signal
import tempfile
import warnings
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import safe_open

import fastnn
from fastnn._base import container
from fastnn._io.catalog import CATALOG
from fastnn._io.forms import FORMS

from .compare import assert_identical
from .samples import SAVED, X, answers, named

SPARE_BYTES = 2**30
SECONDS_PER_CASE = 20
STDERR = 2

FILES = sorted(SAVED.glob("*/*.safetensors"))
NUMBERS = [-1, 0, 1, 2, 3, 7, 625, 2**31, 2**40, 2**63, 10**400, -0.5, 1e300, np.nan, np.inf]
ODD = [None, True, False, "", "auto", "float64", [], {}, [[]], {"tuple": []}, np.zeros(0)]
ODD += [{"range": [1, 2**40, 1]}, {"object": 0}, np.array(1.5), np.zeros((0, 2**40)), *NUMBERS]


@functools.cache
def original(path):
    return path.read_bytes(), container.read(path, "model"), fastnn.load(path)


# Bytes


def damaged_bytes(path, rng):
    data = bytearray(original(path)[0])
    header = 8 + int.from_bytes(data[:8], "little")
    at = rng.randrange(rng.choice([8, header, len(data), len(data)]))
    length = rng.choice([1, 2, 8, 100])
    match rng.randrange(8):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            data[at : at + length] = rng.randbytes(length)
        case 2:
            data[at:at] = rng.randbytes(length)
        case 3:
            del data[at : at + length]
        case 4:
            del data[at:]
        case 5:
            data[at:] = original(rng.choice(FILES))[0][at + 1 :]
        case _:  # a header that is still JSON, and of the length that it claims
            text = reworded(data[8:header].decode(), rng).encode()
            data[:header] = len(text).to_bytes(8, "little") + text
    return data


def reworded(text, rng):
    pattern, words = rng.choice(
        [
            (r"\d+", [*map(str, NUMBERS), "[" * 5000 + "]" * 5000, "9" * 5000]),
            (r"\b[FIU]\d+\b|BOOL", ["F32", "I32", "U64", "BOOL", "BF16", "F8_E4M3", "C64", "F4"]),
            (r"\$?\w+", ["$tensor", "$fortran", "$float", "sha256", "null", "format", "fastnn"]),
        ]
    )
    found = rng.choice([*re.finditer(pattern, text)] or [re.match("", text)])
    return text[: found.start()] + rng.choice(words) + text[found.end() :]


def resealed_text(path, rng):
    with safe_open(path, "np") as file:
        text = file.metadata()[container.KEY]
    tensors = safetensors.numpy.load_file(path)
    del tensors[container.CHECKSUM]
    return container.seal(reworded(text, rng), tensors)


# Contents


def slots(node):
    """Each (holder, key) in the tree."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from slots(node[key])


@np.errstate(all="ignore")
def changed_array(array, rng):
    array, axis = array.copy(), rng.randrange(array.ndim or 1)
    match rng.randrange(8) if array.size and array.ndim else 0:
        case 0:
            return rng.choice([array[None], array.ravel(), array.T, np.zeros_like(array)])
        case 1:
            return array.astype(rng.choice(list(container.DTYPES)))
        case 2 | 3:
            length = rng.choice([0, 1, array.shape[axis] - 1, array.shape[axis] + 1])
            return array.take(range(length), axis, mode="wrap")
        case 4:
            return np.roll(array, 1, axis)
    near = [rng.choice(array.ravel()), array.min(), array.max(), array.max() + 1.0]
    value = rng.choice(near if rng.random() < 0.7 else NUMBERS)
    array.flat[rng.randrange(array.size)] = np.float64(min(value, 1e308)).astype(array.dtype)
    return array


def change(contents, rng):
    records = contents["objects"]
    record = rng.choice([records[-1], rng.choice(records)])
    every, own = list(slots(contents)), list(slots(record))
    arrays = [(holder, key) for holder, key in own if isinstance(holder[key], np.ndarray)]
    fitted = list(slots(record.get("fitted")))
    indices = [(holder, key) for holder, key in arrays if holder[key].dtype.kind == "i"]
    lists = [(holder, key) for holder, key in fitted if isinstance(holder[key], list)]
    holder, key = rng.choice(rng.choice([arrays, indices, lists, fitted, own, every]) or own)
    value, choice = holder[key], rng.randrange(10)
    if choice == 0:
        del holder[key]
    elif choice == 1 or (choice < 8 and isinstance(value, str | bool | None) and key != "class"):
        others = [h[k] for h, k in every]
        alike = [other for other in others if type(other) is type(value)]
        holder[key] = copy.deepcopy(rng.choice(rng.choice([others, alike])))
    elif choice > 7:
        holder[key] = copy.deepcopy(rng.choice(ODD))
    elif key == "class":
        holder[key] = rng.choice([*CATALOG, "os.system"])
    elif isinstance(value, np.ndarray):
        holder[key] = changed_array(value, rng)
    elif isinstance(value, list):
        holder[key] = rng.choice([value[:-1], value[::-1], value + copy.deepcopy(value[-1:]), []])
    elif isinstance(value, dict):
        holder[key] = rng.choice([{}, {rng.choice(list(FORMS)): next(iter(value.values()), [])}])
    else:
        holder[key] = rng.choice([value + 1, value - 1, rng.choice(NUMBERS)])


def resealed_contents(path, rng):
    contents = copy.deepcopy(original(path)[1])
    change(contents, rng)
    return container.encode("model", contents)


# Trials


def use(model):
    found = answers(model)
    if found and hasattr(model, "sample"):
        model.sample(2, 2)
    if found and hasattr(model, "warm_start"):
        rows, y = named(model, X[:6]), found.get("predict")
        y = np.arange(6) % 2 if isinstance(model, fastnn.SiameseNetwork) else y
        streams = model.solver != "lm" and getattr(model, "early_stopping", False) is not True
        try:
            if streams and hasattr(model, "partial_fit"):
                model.partial_fit(rows, y)
            else:
                model.set_params(warm_start=True, max_iter=1).fit(rows, y)
        except MemoryError as error:  # the usual refusal of, say, 2**40 chains
            if "needs about" not in str(error):
                raise


def trial(case, folder):
    """The file is left behind if the case fails."""
    rng, source = random.Random(case), FILES[case % len(FILES)]
    mutation = rng.choices([damaged_bytes, resealed_text, resealed_contents], [3, 1, 6])[0]
    path = folder / f"{case}-{source.name}"
    path.write_bytes(mutation(source, rng))
    try:
        model = fastnn.load(path)
    except ValueError as error:
        if not str(error).startswith(str(path)):
            raise
        outcome = "refused"
    else:
        outcome = "loaded"
        if mutation is damaged_bytes:
            assert_identical(model, original(source)[2])
        try:
            use(model)
        except ValueError:
            outcome = "loaded, and refused to run"
    path.unlink()
    return f"{mutation.__name__}: {outcome}"


def main(cases):
    warnings.simplefilter("ignore")
    for path in FILES:  # compiling and importing are not part of any case
        original(path)
        use(fastnn.load(path))
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
    faulthandler.enable(STDERR)
    faulthandler.register(signal.SIGALRM, STDERR, chain=True)

    folder, outcomes = Path(tempfile.mkdtemp()), collections.Counter()
    print(f"A file that fails is left in {folder}, under the number of its case.", flush=True)
    for case in cases:
        signal.alarm(SECONDS_PER_CASE)
        outcomes[trial(case, folder)] += 1
    signal.alarm(0)
    folder.rmdir()
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:6} {outcome}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    main(range(options.first, options.first + options.count))
