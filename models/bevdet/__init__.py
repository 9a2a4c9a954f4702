"""The two blocks of BEVDet4D (Huang and Huang, 2022) that rest on sampling. They are not a whole port."""

from ttport.models.bevdet.blocks import FPN_LSS, AlignBEV

__all__ = ["FPN_LSS", "AlignBEV"]
