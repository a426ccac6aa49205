"""`check --no-data` over folders of public prototxt and cfg files: its cost, and its false alarms.

    python benchmarks/check_corpus.py FOLDER... [--caffe CAFFE_BIN]

Each FOLDER holds one folder for each project, which its solvers' paths start from.
With --caffe, the folder of a python that has pycaffe, real Caffe is given each net that `check`
refuses. One that it builds is a false alarm.
"""

import argparse
import os
import resource
import subprocess
import time
from contextlib import chdir
from pathlib import Path

from darkroast.check import caffe_checks, darknet_checks  # noqa: F401 (start-up is not timed)
from darkroast.check.checking import check

BUILD = "import caffe, sys; net = caffe.Net(sys.argv[1], caffe.TEST); assert len(net.layers)"


def caffe_builds(net: Path, caffe: Path) -> bool:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [caffe / "python", "-c", BUILD, net]
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--caffe", type=Path)
    arguments = parser.parse_args()
    seconds, refused = {}, []
    projects = [x.absolute() for folder in arguments.folders for x in folder.iterdir()]
    for project, path in sorted((x, y) for x in projects for y in x.rglob("*") if y.is_file()):
        began = time.process_time()
        with chdir(project):
            report = check(path, no_data=True, device="cpu")
        seconds[path] = time.process_time() - began
        if not report.ok:
            refused.append(path)
            print(report.problems.errors[0], flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(seconds) - len(refused)} of {len(seconds)} files pass; peak memory {peak:.0f} MiB")
    for path in sorted(seconds, key=seconds.__getitem__)[-3:]:
        print(f"{seconds[path]:.2f} s of CPU for {path}")
    if arguments.caffe:
        nets = [path for path in refused if path.suffix != ".cfg" and "solver" not in path.name]
        alarms = [net for net in nets if caffe_builds(net, arguments.caffe)]
        print(f"{len(alarms)} false alarms among {len(nets)} refusals", *alarms, sep="\n")


if __name__ == "__main__":
    main()
