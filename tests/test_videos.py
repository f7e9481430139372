"""Videos decode to OpenCV's pixels, whole or by region, and damage is reported."""

import av
import cv2
import numpy as np
import pytest

from tests.helpers import get_shared_path, run_cli
from updatenet import UpdateNetError
from updatenet.data.frames import open_frames

FASTSTART = {"movflags": "faststart"}


def write_video(path, codec="libx264", size=(96, 72), count=30, muxer=None, rotation=0, **settings):
    rng = np.random.default_rng(0)
    image = cv2.resize(rng.integers(0, 255, (30, 40, 3), np.uint8), size)
    with av.open(path, "w", options=muxer) as container:
        stream = container.add_stream(codec, 25, options={"g": "10"})
        for name, value in ({"width": size[0], "height": size[1]} | settings).items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        for index in range(count):
            pixels = np.roll(image, index, 1) + rng.integers(0, 6, image.shape, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        container.mux(stream.encode())
    return path


def read_with_opencv(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"colorspace": 1, "color_primaries": 1, "color_trc": 1},
        {"pix_fmt": "yuvj420p"},
        {"pix_fmt": "yuv420p10le"},
        {"pix_fmt": "yuv444p"},
        {"codec": "mpeg4", "size": (645, 403)},
        {"rotation": 90},
        {"rotation": 180},
        {"rotation": -90},
    ],
)
def test_frames_and_regions_equal_opencv(tmp_path, settings):
    path = write_video(tmp_path / "a.mp4", **{"size": (650, 402), "count": 2} | settings)
    expected, source = read_with_opencv(path), open_frames(path)
    np.testing.assert_array_equal(list(source.read()), expected)
    regions = [
        np.s_[101:230, 77:301],
        np.s_[120:125, 90:91],
        np.s_[401:500, 643:900],
        np.s_[0:9, 0:9],
        np.s_[700:800, 5:9],
        np.s_[:, :],
    ]
    for first in range(len(regions)):
        frame = next(source.read_lazily([1]))
        assert frame.shape == expected[1].shape
        for region in regions[first:]:
            np.testing.assert_array_equal(frame[region], expected[1][region])


def test_a_real_clip_equals_opencv():
    path = get_shared_path("clips/test/davis-bear/video.mp4")
    for frame, expected in zip(
        open_frames(path).read_lazily(), read_with_opencv(path), strict=True
    ):
        assert np.array_equal(frame[51:200, 333:512], expected[51:200, 333:512])
        assert np.array_equal(np.asarray(frame), expected)


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [
        ("a.mp4", "libx264", FASTSTART),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "libx264", None),
        ("a.mkv", "libx264", {"live": "1"}),
        ("a.webm", "libvpx", None),
        ("a.avi", "mpeg4", None),
        ("a.MTS", "libx264", None),
        ("a.mpg", "mpeg2video", None),
        ("a.flv", "flv", None),
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_cut_or_zeroed_video_is_refused(tmp_path, name, codec, muxer, threads):
    path = write_video(tmp_path / name, codec, muxer=muxer)
    source, data = open_frames(tmp_path), path.read_bytes()
    assert len(list(source.read(threads=threads))) == source.count(30) == source.count(1) == 30
    start, length = len(data) // 2 + 1, len(data) // 4
    for damaged in (data[:start], data[:start] + bytes(length) + data[start + length :]):
        path.write_bytes(damaged)
        with pytest.raises(UpdateNetError, match=f"{name}: damaged or cut short"):
            list(source.read(threads=threads))


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_transport_stream_may_be_joined_or_start_between_keyframes(tmp_path, codec):
    path = write_video(tmp_path / "a.ts", codec)
    data = path.read_bytes()
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux()]
    path.write_bytes(data + data)
    assert len(list(open_frames(path).read())) == 60
    path.write_bytes(data[: offsets[0]] + data[offsets[3] :])
    np.testing.assert_array_equal(list(open_frames(path).read()), read_with_opencv(path))


def test_an_avi_with_empty_chunks_is_intact(tmp_path):
    with av.open(tmp_path / "a.avi", "w") as container:
        stream = container.add_stream("mpeg4", 25, width=64, height=48)
        for timestamp in (0, 1, 5, 6, 20):
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), "bgr24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert len(list(open_frames(tmp_path).read())) == open_frames(tmp_path).count() == 5


def test_a_16_bit_gray_video_has_one_intensity_mapping(tmp_path):
    levels = np.zeros((3, 48, 64), np.uint16)
    levels[:, 10:30, 10:30] = np.array([51, 255, 102])[:, None, None]
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=64, height=48, pix_fmt="gray16le")
        for pixels in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels + 7735, "gray16le")))
        container.mux(stream.encode())
    np.testing.assert_array_equal(next(open_frames(tmp_path).read([2]))[..., 1], levels[2])


@pytest.mark.parametrize("size", [(8200, 16), (8200, 8200)])
def test_an_oversized_video_is_refused(tmp_path, size):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W%d H%d F25:1\n" % size)
    with pytest.raises(UpdateNetError, match="over the limit of 8192"):
        next(open_frames(tmp_path).read())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cut-avi/intact.avi", 100),
        ("estimated-frame-count/long-audio.mkv", 40),
        ("estimated-frame-count/variable-rate.mkv", 40),
        ("trimmed-mp4/video.mp4", 40),
    ],
)
def test_an_intact_video_is_read_to_its_end(name, expected):
    source = open_frames(get_shared_path(f"cases/{name}"))
    assert len(list(source.read(threads=2))) == source.count() == expected


@pytest.mark.parametrize("name", ["truncated.avi", "zeroed-middle.avi"])
def test_a_damaged_avi_names_its_declared_count(name):
    source = open_frames(get_shared_path(f"cases/cut-avi/{name}"))
    for read_video in (source.count, lambda: list(source.read())):
        with pytest.raises(UpdateNetError, match=f"{name}: .*fewer than the declared 100 frames"):
            read_video()


def test_a_camcorder_file_is_a_sequence():
    result = run_cli("check", get_shared_path("cases/mts-video/dataset"))
    assert result.code == 0 and "1 valid sequences, 30 frames" in result.out
