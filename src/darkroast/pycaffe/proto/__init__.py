"""Caffe's protobuf messages."""

from darkroast.pycaffe.proto import caffe_pb2

__all__ = ["caffe_pb2"]
