"""Image files, archives and packs, without torch, so that worker processes start quickly."""
