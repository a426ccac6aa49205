"""`python -m darkroast.pycaffe SCRIPT [ARGUMENTS]` runs a script that says `import caffe`."""

import runpy
import sys
from pathlib import Path

if len(sys.argv) < 2:
    print("usage: python -m darkroast.pycaffe SCRIPT [ARGUMENTS]", file=sys.stderr)
    sys.exit(2)
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
runpy.run_path(sys.argv[0], run_name="__main__")
