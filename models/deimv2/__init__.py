"""DEIMv2, in its HGNetv2 sizes."""
