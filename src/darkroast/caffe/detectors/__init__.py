"""What training and scoring Caffe's detectors takes, beside their layers."""
