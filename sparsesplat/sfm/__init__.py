"""Structure from motion: reading the photos, finding their cameras, and triangulating sparse points."""
