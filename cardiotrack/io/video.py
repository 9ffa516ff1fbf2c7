"""Read MP4 and AVI loops, which state no spacing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from cardiotrack.arrays import Array, Floats
from cardiotrack.io.recording import Recording, Shape, with_times
from cardiotrack.io.source import Source, reading
from cardiotrack.io.voxels import FrameCache, Piece
from cardiotrack.messages import InputError

GREY = np.dtype(np.uint8)
# FFmpeg would also take a playlist, whatever its name, and fetch what that lists.
ONLY_CONTAINERS = {"format_whitelist": "mov,avi,matroska,mpegts,mpeg,mpegvideo,h264,hevc"}


def read_video(source: Source) -> Recording:
    with reading(source, "a video"), _opened(source) as stream:
        time_ms = _frame_times(stream, source)
        shape = (len(time_ms), 1, stream.codec_context.height, stream.codec_context.width)
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
    read = frame_reader(source, shape)
    affine = np.diag([pixel_aspect, 1, 1, 1])
    recording = Recording(str(source), read, shape, GREY, affine, spacing_known=False)
    timed = with_times(recording, time_ms)
    note = "Times follow the video's frame rate, which may not be the scanner's. See `frame_ms`."
    return timed if timed.time_ms is None else timed.annotated(note)


def _frame_times(stream: Any, source: Source) -> Floats:
    """From the packets, without decoding. An edit list may hide some, and AVI may skip some."""
    packets = [
        (packet.dts if packet.pts is None else packet.pts, packet.is_discard)
        for packet in stream.container.demux(stream)
        if packet.size
    ]
    seconds = np.array([stamp for stamp, _ in packets]) * float(stream.time_base)
    spanned = np.ptp(seconds) * float(stream.average_rate or 0) + 1 if packets else 0
    if max(len(packets), round(spanned)) < max(stream.frames, 1):
        raise InputError(f"{source} is truncated: it has {len(packets)} of {stream.frames} frames.")
    shown = np.sort(seconds[[not hidden for _, hidden in packets]])
    return 1000 * (shown - shown[0])


def frame_reader(source: Source, shape: Shape) -> Callable[[int], Array]:
    return partial(_read_frame, source, shape, FrameCache())


def _read_frame(source: Source, shape: Shape, cache: FrameCache, phase: int) -> Array:
    with reading(source, "a video"):
        return cache.read(phase, shape, GREY, partial(_decode, source, shape))


def _decode(source: Source, shape: Shape) -> Iterator[Piece]:
    with _opened(source) as stream:
        phase = -1
        for phase, frame in enumerate(stream.container.decode(stream)):
            if (frame.height, frame.width) != shape[2:]:
                raise InputError(f"The frames of {source} differ in size.")
            yield phase, 0, frame.to_ndarray(format="gray").ravel()
    if phase + 1 < shape[0]:
        raise EOFError


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    import av

    with source.open() as file, av.open(file, "r", options=ONLY_CONTAINERS) as container:
        if not container.streams.video:
            raise InputError(f"{source} holds no video.")
        yield container.streams.video[0]
