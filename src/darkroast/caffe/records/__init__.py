"""What Caffe's data layers read. Workers import this package, so it must not import torch."""

from darkroast.caffe.records.base import Records, feeds_of
from darkroast.caffe.records.opening import open_records
from darkroast.caffe.records.transform import Transform

__all__ = ["Records", "Transform", "feeds_of", "open_records"]
