"""Train a small SSD on BCCD's blood cells, and score it on the test list."""

from backbone import WEIGHTS, darkroast, parse_arguments, prepare

if __name__ == "__main__":
    given = parse_arguments(__doc__, "BCCD's .data file")
    data = ("--data", given.data)
    prepare("ssd", given.out)
    darkroast(given.out, "train", "solver.prototxt", *data, "--weights", WEIGHTS, "--resume")
    darkroast(given.out, "test", "net.prototxt", "run/ssd_iter_600.caffemodel", *data)
