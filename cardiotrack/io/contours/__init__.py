"""Starting contours: masks, meshes and point lists, placed on a sequence."""
