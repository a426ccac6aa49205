"""Caffe's files: prototxt, caffemodel, solverstate, binaryproto and Datum."""
