"""The memory estimate of `check`, beside the measured peak of training.

    python benchmarks/memory.py NET.prototxt... [MODEL.cfg --data X.data] [--device cuda]

Each model trains for a few iterations in a process of its own. On a CPU the peak is that process's
largest resident size; on a GPU it is the most that torch reserved, plus the CUDA context.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

ITERATIONS = 4
SOLVER = 'net: "{}" base_lr: 1e-6 momentum: 0.9 weight_decay: 5e-4 lr_policy: "fixed" max_iter: 4'


def measure(definition: Path, data: Path | None, device: str, folder: Path) -> dict[str, int]:
    import torch

    import darkroast
    from darkroast.check.checking import check

    options = {"data": data} if definition.suffix == ".cfg" else {}
    options |= {"device": device, "out": folder, "max_iter": ITERATIONS}
    darkroast.train(definition, quiet=True, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if device != "cpu":
        free, total = torch.cuda.mem_get_info()
        peak = torch.cuda.max_memory_reserved() + total - free - torch.cuda.memory_reserved()
    return {
        "peak": peak,
        "estimate": check(definition, records=0, **options).as_json()["memory_bytes"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--data", type=Path, help="for a cfg")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--here", action="store_true", help="measure one model, in this process")
    arguments = parser.parse_args()
    if arguments.here:
        with tempfile.TemporaryDirectory() as folder:
            definition = arguments.models[0]
            if definition.suffix != ".cfg":
                solver = Path(folder, "solver.prototxt")
                solver.write_text(SOLVER.format(definition.absolute()))
                definition = solver
            print(json.dumps(measure(definition, arguments.data, arguments.device, Path(folder))))
        return
    print("| Net | Peak, MB | Estimate, MB | Error |\n|---|--:|--:|--:|")
    for model in arguments.models:
        command = [sys.executable, __file__, model, "--here", "--device", arguments.device]
        command += ["--data", arguments.data] if arguments.data else []
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        peak, estimate = found["peak"] / 1e6, found["estimate"] / 1e6
        print(f"| {model.stem} | {peak:,.0f} | {estimate:,.0f} | {estimate / peak - 1:+.0%} |")


if __name__ == "__main__":
    main()
