"""Demuxing and decoding a video with PyAV, reporting truncation and damage."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import av
from av.stream import Disposition

from updatenet.data.images import validate_frame_size
from updatenet.data.matroska import is_matroska_intact
from updatenet.support.errors import UpdateNetError
from updatenet.support.limits import MAX_FRAME_SIDE

DECODER_OPTIONS: dict[str, Any] = {"max_pixels": str(MAX_FRAME_SIDE**2)}

_AVI_UNKNOWN_FRAME_COUNT = 1 << 30  # the header of an AVI that was written to a pipe
_DURATION_FORMATS = ("flv", "asf", "mxf")  # their headers declare a duration but no count
_DURATION_TOLERANCE_SECONDS = 0.25
_MAX_REORDER_DEPTH = 16
_TRANSPORT_PACKET_SIZES = (188, 192, 204)


class _DamageError(Exception):
    """Data is missing or corrupt, although FFmpeg returned no error."""


@dataclass
class _PacketStatistics:
    initial_index_size: int  # the demuxer extends the index while it reads
    count: int = 0
    last_dts: int = 0
    max_dts_step: int = 1
    end_time: float = 0.0  # in seconds, over all streams


class VideoReader:
    """One pass over the first video stream of a file. Use it as a context manager.

    Args:
        path: The video file.
        will_decode: False opens the file faster, for reading only metadata or packets.
    """

    def __init__(self, path: Path, will_decode: bool = True) -> None:
        self._path, self._packet_count = path, 0
        # Opening decodes a frame, so the size limit must already apply.
        options = DECODER_OPTIONS | ({} if will_decode else {"skip_frame": "all"})
        try:
            self._container = av.open(str(path.absolute()), options=options)
        except av.FFmpegError as error:
            if isinstance(error, PermissionError):
                raise
            raise self._create_format_error() from error
        try:
            self._stream = self._select_stream()
        except UpdateNetError:
            self._container.close()
            raise
        self._format = self._container.format.name.partition(",")[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def frame_rate(self) -> float:
        """Frames per second; 0 if unknown."""
        return float(self._stream.average_rate or self._stream.guessed_rate or 0)

    @property
    def declared_frame_count(self) -> int:
        """The count in the header, less the frames that an edit list hides; 0 if there is none."""
        if self._format == "mov":
            return sum(not entry.is_discard for entry in self._stream.index_entries)
        count = self._stream.frames
        return count if self._format == "avi" and count < _AVI_UNKNOWN_FRAME_COUNT else 0

    def count_packets(self) -> int:
        """Count the visible packets. Few codecs have other than one packet per frame."""
        try:
            return sum(not packet.is_discard for packet in self._iter_packets())
        except (av.FFmpegError, _DamageError) as error:
            raise self._create_damage_error("") from error

    def iter_frames(self, threads: int = 1) -> Iterator[av.VideoFrame]:
        """Yield the frames in presentation order, decoded on `threads` threads."""
        decoder = self._stream.codec_context
        decoder.options = DECODER_OPTIONS
        decoder.thread_count, decoder.thread_type = threads, "FRAME"
        count = 0
        try:
            for frame in self._decode_packets():
                if frame.is_corrupt:
                    raise _DamageError
                validate_frame_size(self._path, frame.width, frame.height)
                yield frame
                count += 1
            if count == 0:
                raise _DamageError
            if threads > 1 and 0 < self._packet_count - count <= threads + _MAX_REORDER_DEPTH:
                # PyAV discards errors while it drains a threaded decoder; one thread reports them.
                with VideoReader(self._path) as reader:
                    for _ in reader.iter_frames():
                        pass
        except (av.FFmpegError, _DamageError) as error:
            raise self._create_damage_error(f" at frame {count + 1}") from error

    def _decode_packets(self) -> Iterator[av.VideoFrame]:
        decoder, has_keyframe = self._stream.codec_context, False
        for packet in self._iter_packets():
            has_keyframe |= packet.is_keyframe
            self._packet_count += not packet.is_discard
            try:
                yield from decoder.decode(packet)
            except av.InvalidDataError:
                if has_keyframe:  # a recording may start between two keyframes
                    raise
        yield from decoder.decode(None)

    def _iter_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the stream's packets; raise _DamageError where the container shows a loss."""
        stream, statistics = self._stream, _PacketStatistics(len(self._stream.index_entries))
        last_corrupt_index = None
        for packet in self._container.demux():
            if packet.size == 0:
                continue
            if packet.pts is not None and self._format in _DURATION_FORMATS:
                end_time = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                statistics.end_time = max(statistics.end_time, end_time)
            if packet.stream_index != stream.index:
                continue
            dts_step = 0 if packet.dts is None else packet.dts - statistics.last_dts
            if packet.is_corrupt:
                if self._format != "mpegts":
                    raise _DamageError
                last_corrupt_index = statistics.count
            # Joining two transport streams also sets the flag; only a loss skips timestamps.
            is_suspect = (
                last_corrupt_index is not None and statistics.count <= last_corrupt_index + 3
            )
            if is_suspect and statistics.count and dts_step > 1.5 * (packet.duration or dts_step):
                raise _DamageError
            statistics.count += 1
            statistics.last_dts += dts_step
            statistics.max_dts_step = max(statistics.max_dts_step, dts_step)
            yield packet
        if not self._is_complete(statistics):
            raise _DamageError

    def _is_complete(self, statistics: _PacketStatistics) -> bool:
        """Compare the packets of the whole file with what its container declares."""
        stream = self._stream
        if self._format == "matroska":
            return is_matroska_intact(self._path)
        if self._format == "mpegts":
            return any((self._container.size or 0) % size == 0 for size in _TRANSPORT_PACKET_SIZES)
        if self._format in _DURATION_FORMATS:
            duration = (self._container.duration or 0) / av.time_base
            return statistics.end_time + _DURATION_TOLERANCE_SECONDS >= duration
        if self._format not in ("mov", "avi"):
            return True
        if statistics.count < sum(entry.size > 0 for entry in stream.index_entries):
            return False
        end_dts = statistics.last_dts + statistics.max_dts_step
        if self._format == "avi" and end_dts < self.declared_frame_count:
            # The header also counts empty chunks, which repeat a frame. They explain the
            # difference only if the index, which follows the last chunk, was present.
            has_index = statistics.count == statistics.initial_index_size
            return has_index and stream.duration == stream.frames
        return True

    def _select_stream(self) -> av.VideoStream:
        for stream in self._container.streams.video:
            if stream.codec_context and not stream.disposition & Disposition.attached_pic:
                decoder = stream.codec_context
                validate_frame_size(self._path, decoder.width, decoder.height)
                return stream
        raise self._create_format_error()

    def _create_format_error(self) -> UpdateNetError:
        return UpdateNetError(f"{self._path}: the video is damaged or of an unknown format")

    def _create_damage_error(self, position: str) -> UpdateNetError:
        count = self.declared_frame_count
        detail = f": fewer than the declared {count} frames decode" if count else ""
        return UpdateNetError(
            f"{self._path}: damaged or cut short{position}{detail}; replace or re-encode the video"
        )
