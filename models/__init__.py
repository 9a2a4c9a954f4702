"""The ports, by the names that commands take."""

import pkgutil
from typing import TYPE_CHECKING

from ttport.rules.errors import TTPortError

if TYPE_CHECKING:
    from ttport.models.port import Port

PORTS = {
    "detr": "ttport.models.detr.port:DetrPort",
    "ultraface-slim": "ttport.models.ultraface.port:SlimPort",
    "ultraface-rfb": "ttport.models.ultraface.port:RfbPort",
    "rf-detr": "ttport.models.rf_detr.port:RfDetrPort",
}


def load_port(name: str, weights: str | None = None, size: int | None = None) -> "Port":
    if name not in PORTS:
        raise TTPortError(f"unknown model {name!r}; choose from {', '.join(PORTS)}")
    return pkgutil.resolve_name(PORTS[name])(weights, size)
