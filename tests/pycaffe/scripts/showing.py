"""What the scripts share. They run under real pycaffe too, so they keep to Python 3.6."""

import json

import numpy as np


def show(label, value):
    """Print one line of JSON. The test compares floats to a tolerance, and all else exactly."""
    print(json.dumps([label, value], default=lambda array: array.tolist()))


def write(name, text):
    with open(name, "w") as file:
        file.write(str(text))
    return name


def noise(seed, *shape):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)


def set_weights(net):
    """Fillers draw other numbers than Caffe's, so every script sets its own."""
    for seed, blob in enumerate(b for blobs in net.params.values() for b in blobs):
        blob.data[...] = noise(seed, *blob.data.shape) / 2


def failure(call, *arguments, **keywords):
    """Return the built-in class that an `except` would catch."""
    try:
        call(*arguments, **keywords)
    except (RuntimeError, ValueError, OSError, ZeroDivisionError) as error:
        return next(c.__name__ for c in type(error).__mro__ if c.__module__ == "builtins")
    except Exception:
        return "Exception"
    return None
