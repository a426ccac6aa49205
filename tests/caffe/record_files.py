"""Record what real Caffe makes of whole nets and their files, into recorded/files.

Usage: CAFFE_BIN=DIR python -m tests.caffe.record_files

The prototxts, lists and the picture in that folder are ours. oracle/files.py writes the rest.
"""

from tests.caffe.references import RECORDED
from tests.support.caffe import run_caffe

if __name__ == "__main__":
    run_caffe("python", RECORDED.parent / "oracle" / "files.py", cwd=RECORDED / "files")
