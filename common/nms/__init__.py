"""C16: greedy non-maximum suppression, on the host and on the device.

Every form returns kept indices by falling score. A box is dropped when its IoU with a kept one is strictly above the
threshold. Among equal scores the lower index wins.
"""

from ttport.common.nms.by_class import ClassNms, class_nms, finish_by_class
from ttport.common.nms.device import DeviceNms, device_nms
from ttport.common.nms.host import batched_nms, mask_iou, nms, nms_from_ious, nms_from_masks
from ttport.common.nms.selection import Kept, Selection, finish

__all__ = [
    "ClassNms",
    "DeviceNms",
    "Kept",
    "Selection",
    "batched_nms",
    "class_nms",
    "device_nms",
    "finish",
    "finish_by_class",
    "mask_iou",
    "nms",
    "nms_from_ious",
    "nms_from_masks",
]
