"""Cameras, and streams that the tests serve on loopback."""

import io
import os
import signal
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import cv2
import numpy as np
import pytest

from tests.helpers import generate_moving_square, run_cli
from tests.workspaces import wait_until
from updatenet.data import live
from updatenet.data.frames import open_frames

BOX = ("--box", "10,20,20,20")
FRAMES, BOXES = generate_moving_square(30)


def encode_transport_stream(frames):
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mpegts") as container:
        stream = container.add_stream("mpeg2video", 30, width=96, height=72, bit_rate=2_000_000)
        for frame in [*(av.VideoFrame.from_ndarray(pixels, "bgr24") for pixels in frames), None]:
            container.mux(stream.encode(frame))
    return buffer.getvalue()


@contextmanager
def serve(content, declares_length=False, stays_open=False):
    """Yield a URL that sends `content`. Without a declared length it is a live stream."""
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if declares_length:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content)
            if stays_open:
                finished.wait()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://user:secret@127.0.0.1:{server.server_port}/stream"
        finally:
            finished.set()
            server.shutdown()


def read_rows(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)


@pytest.fixture(autouse=True)
def disable_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def test_a_slow_consumer_gets_the_required_frames_and_the_newest():
    with serve(encode_transport_stream(FRAMES)) as url:
        capture = live.open_capture(url)
        frames = capture.read({1, 7})
        received = [next(frames)]
        wait_until(lambda: capture._is_finished)
        received += frames
    assert [number for number, _ in received] == [1, 7, 30] and capture.error is None
    for number, frame in received:
        errors = [cv2.absdiff(frame, other).mean() for other in FRAMES]
        assert np.argmin(errors) == number - 1


def test_a_recording_at_a_url_loses_no_frame():
    with serve(encode_transport_stream(FRAMES), declares_length=True) as url:
        result = run_cli("track", url, *BOX)
    np.testing.assert_allclose(np.loadtxt(result.out.splitlines(), delimiter=","), BOXES, atol=5)


def test_a_live_stream_is_tracked_until_every_target_has_ended(tmp_path):
    targets = "--box", "10,20,20,20@1-8", "--box", "18,20,20,20@5-8"
    outputs = "--out", tmp_path / "o.csv", "--video", tmp_path / "o.mp4"
    with serve(encode_transport_stream(FRAMES), stays_open=True) as url:
        assert run_cli("track", url, *targets, *outputs).code == 0
    rows = read_rows(tmp_path / "o.csv")
    assert {(1, 1), (5, 1), (5, 2), (8, 1), (8, 2)} <= set(map(tuple, rows[:, :2]))
    assert rows[-1, 0] == 8 and open_frames(tmp_path / "o.mp4").count() == len(set(rows[:, 0]))


def test_a_stalled_stream_is_an_error_that_keeps_the_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "TIMEOUT_SECONDS", 1)
    with serve(encode_transport_stream(FRAMES), stays_open=True) as url:
        result = run_cli("track", url, *BOX, "--format=csv", "--out", tmp_path / "o.csv")
    assert "no data for 1 seconds" in result.error and "secret" not in result.err
    assert read_rows(tmp_path / "o.csv")[-1, 0] > 20


def test_a_url_without_video_is_named_without_its_password():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_port.getsockname()[1]}"
        error = run_cli("track", f"http://user:secret@{address}/a?token=secret", *BOX).error
    assert error == f"error: http://{address}/a: cannot be opened (Connection refused)"
    with serve(b"<html></html>") as url:
        assert "/stream: cannot be opened" in run_cli("track", url, *BOX).error


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, None])
def test_a_camera_keeps_its_outputs_however_it_ends(tmp_path, monkeypatch, signal_number):
    class Camera:
        def __init__(self, index):
            self.index, self.frame_count = index, 0

        def isOpened(self):
            return self.index == 0

        def get(self, _):
            return 0

        def read(self):
            self.frame_count += 1
            if self.frame_count == 5:
                if signal_number is None:  # unplugged
                    return False, None
                os.kill(os.getpid(), signal_number)
            return True, FRAMES[0]

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.chdir(tmp_path)
    result = run_cli("track", 0, *BOX, "--format=csv", "--out=o.csv")
    assert result.code == 0 if signal_number else "stopped sending frames" in result.error
    assert read_rows("o.csv")[-1, 0] >= 4
    assert "camera 1: cannot be opened" in run_cli("track", 1, *BOX).error
    (tmp_path / "0").mkdir()
    assert "no video and no images" in run_cli("track", 0, *BOX).error
