"""The shape of both UltraFace variants, and where their files are."""

from dataclasses import dataclass

from ttport.common.priors import Level

HEIGHT, WIDTH = 240, 320
MEAN, SCALE = 127, 128
STRIDES = (2, 1, 2, 1, 2, 1, 1, 1, 2, 1, 1, 2, 1)  # of the backbone's blocks
FEEDING_BLOCKS = (7, 10, 12)  # the extra block feeds the last level
LEVELS = (Level(30, 40, (10, 16, 24)), Level(15, 20, (32, 48)), Level(8, 10, (64, 96)), Level(4, 5, (128, 192, 256)))
VARIANCES = (0.1, 0.1, 0.2, 0.2)
IOU_THRESHOLD = 0.3


@dataclass(frozen=True)
class Variant:
    stem: str
    sha256: dict[str, str]  # by file suffix


SLIM = Variant(
    "version-slim-320",
    {
        ".pth": "cd24abce45da5dbc7cfd8167cd3d5f955382dfc9d9ae9459f0026abd3c2e38a4",
        ".onnx": "e9adbd0f920ddcce9368434c4d34d72520dc0c19b526fd44b4ef49bde2c3b1a8",
    },
)
RFB = Variant(
    "version-RFB-320",
    {
        ".pth": "c722b4427cc71642768baef6e15c659931b56f07425e5d2b0ec033ad41b145b3",
        ".onnx": "34cd7e60aeff28744c657de7a3dc64e872d506741de66987f3426f2b79f88017",
    },
)
CANDIDATES = 256  # that NMS takes on the device; the host finishes a photo with more
