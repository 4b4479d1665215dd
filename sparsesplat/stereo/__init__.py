"""Starting points from posed photos, with no learned weights."""
