"""Readers of box annotations for `recant generate`: COCO, LVIS, YOLO, Pascal VOC, detections."""
