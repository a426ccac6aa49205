"""The boxes that are labelled in images: Darknet labels, Pascal VOC XML and COCO JSON."""
