"""The operators of detection models: boxes, anchors and regions."""
