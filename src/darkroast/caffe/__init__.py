"""The Caffe front end: prototxt documents to a net and a training recipe."""
