"""The `trax` command."""

from pathlib import Path
from typing import Any

from updatenet.cli import options
from updatenet.support.errors import UpdateNetError


def trax(
    weights: options.Weights = None,
    update: options.Update = "none",
    family: options.Family = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Serve the tracker to the VOT toolkit, over the TraX protocol."""
    try:
        from trax import Image, Rectangle, Region, Server, TraxException, TraxStatus
    except ImportError:
        raise UpdateNetError("vot-trax is missing; run `pip install 'updatenet[trax]'`") from None

    from updatenet.data.images import decode_image
    from updatenet.stream import Tracker

    tracker = Tracker(weights, update, tracker=family, device=device, precision=precision)
    try:
        server = Server([Region.RECTANGLE, Region.POLYGON], [Image.PATH], tracker_name="updatenet")
        while (request := server.wait()).type != TraxStatus.QUIT:
            path = Path(request.image["color"].path())
            frame = decode_image(path.read_bytes(), path)
            if request.type == TraxStatus.INITIALIZE:
                box = _convert_region(request.objects[0][0])
                tracker.init(frame, box, where=str(path))
            else:
                box = tracker.update(frame)
            server.status([(Rectangle.create(*box), {"confidence": tracker.presence})])
    except TraxException as error:
        raise UpdateNetError(f"the TraX session failed: {error}") from None


def _convert_region(region: Any) -> tuple[float, float, float, float]:
    """Return the start box of a TraX region; of four corners, the same as `evaluate` uses."""
    import numpy as np

    from updatenet.data.boxes import polygons_to_boxes

    if region.type == region.RECTANGLE:
        x, y, width, height = region.bounds()
    elif len(points := np.array(list(region))) == 4:
        x, y, width, height = polygons_to_boxes(points.reshape(1, 8))[0]
    else:
        (x, y), (width, height) = points.min(axis=0), np.ptp(points, axis=0)
    return x, y, width, height
