"""Rules for Caffe's layers. Importing this package registers them."""

from darkroast.export.caffe import elementwise, normalising, shaping, windows

__all__ = ["elementwise", "normalising", "shaping", "windows"]
