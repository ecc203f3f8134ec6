"""What both languages use: the tree of modules, objects, tensors, modules, targets and passes."""
