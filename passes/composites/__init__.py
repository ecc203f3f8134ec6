"""What `fuse_by_pattern` and `merge_composites` share."""
