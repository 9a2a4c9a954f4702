"""UltraFace, a one-megabyte SSD face detector by Linzaer, in its slim and RFB forms."""
