"""Images decode to the expected pixels, or raise an error that names the file."""

import io
import pickle
import struct
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.helpers import (
    generate_moving_square,
    get_shared_path,
    run_cli,
    write_frames,
    write_sequence,
)
from updatenet import UpdateNetError
from updatenet.data.frames import open_frames
from updatenet.data.images import decode_image
from updatenet.support.fingerprints import hash_bytes


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("L", "JPEG"),
        ("L", "PNG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("LA", "PNG"),
        ("RGBA", "TIFF"),
        ("P", "TIFF"),
        ("P", "BMP"),
        ("L", "PPM"),
        ("RGBA", "WEBP"),
        ("CMYK", "JPEG"),
    ],
)
def test_every_color_mode_gives_three_channels(mode, image_format):
    image = Image.new("RGB", (16, 8), (204, 102, 51)).convert(mode)
    frame = decode_image(encode_image(image, image_format), "f")
    assert (frame.shape, frame.dtype) == ((8, 16, 3), np.uint8)
    assert np.abs(frame.astype(int) - np.array(image.convert("RGB"))[..., ::-1]).max() <= 3


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation, image_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode_image(Image.fromarray(generate_moving_square()[0][0]), image_format, exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))[..., ::-1]
    np.testing.assert_allclose(decode_image(data, "f"), expected, atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "ppm"])
@pytest.mark.parametrize("damage", ["empty", "half", "half with an end marker", "text"])
def test_a_damaged_frame_is_named(tmp_path, suffix, damage):
    write_sequence(tmp_path / "a", name="{}." + suffix)
    path = tmp_path / "a" / f"4.{suffix}"
    half = path.read_bytes()[:-150]
    contents = {
        "empty": b"",
        "half": half,
        "half with an end marker": half + b"\xff\xd9",
        "text": b"404",
    }
    path.write_bytes(contents[damage])
    assert str(path) in run_cli("check", tmp_path).error


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM"])
def test_an_oversized_frame_is_refused(image_format):
    with pytest.raises(UpdateNetError, match="f: 9000x2 pixels is over the limit of 8192"):
        decode_image(encode_image(Image.new("L", (9000, 2)), image_format), "f")


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<4sIH" + "HHII" * 2, b"II*\0", 8, 2, 256, 4, 1, 30000, 257, 4, 1, 30000),
        struct.pack(
            ">4sIQQ" + "HHQQ" * 2, b"MM\0+", 8 << 16, 16, 2, 256, 16, 1, 30000, 257, 16, 1, 2
        ),
        b"P5 30000 30000 255\n",
        b"P5 10000 10000 255\n",
    ],
)
@pytest.mark.filterwarnings("ignore:Image size")
def test_the_size_limit_needs_only_the_header(header):
    with pytest.raises(UpdateNetError, match="over the limit of 8192"):
        decode_image(header, "f")


def test_frame_names_paths_and_metadata_files_do_not_change_the_result(tmp_path):
    write_sequence(tmp_path / "clean/a", 11)
    directory = tmp_path / "données/视频 1/a"
    write_sequence(directory, 11, images="color", name="{}.PNG")
    (directory / "color/._1.PNG").write_bytes(b"metadata")
    (directory / "color/Thumbs.db").write_bytes(b"metadata")
    for root in (tmp_path / "clean", directory.parent):
        assert run_cli("evaluate", root, "--out", root.parent / "résultats 1").code == 0
    files = [root / "résultats 1/none/a.txt" for root in (tmp_path, tmp_path / "données")]
    assert files[0].read_text() == files[1].read_text()
    np.testing.assert_allclose(
        np.loadtxt(files[0], delimiter=","), generate_moving_square(11)[1], atol=2
    )


def test_frames_decoded_on_several_threads_are_in_order(tmp_path, clips):
    write_sequence(tmp_path, 12)
    for source in (open_frames(tmp_path), open_frames(next(clips.iterdir()))):
        assert np.array_equal(list(source.read(range(1, 12), 4)), list(source.read(range(1, 12))))


@pytest.mark.parametrize("is_zipped", [False, True])
def test_read_frame_decodes_a_jpeg_into_the_buffer(tmp_path, is_zipped):
    path = tmp_path / "frames"
    write_frames(path, generate_moving_square(8)[0], name="{}.jpg")
    files = sorted(path.iterdir())
    if is_zipped:
        with zipfile.ZipFile(path := tmp_path / "frames.zip", "w") as archive:
            for file in files:
                archive.write(file, f"img/{file.name}")
    source, buffers = open_frames(path), np.zeros((8, 72 * 96 * 3 + 5), np.uint8)
    with ThreadPoolExecutor(4) as pool:
        frames = list(pool.map(source.read_frame, range(8), buffers))
    np.testing.assert_array_equal(frames, [cv2.imread(str(file)) for file in files])
    np.testing.assert_array_equal(buffers[:, :-5].reshape(8, 72, 96, 3), frames)
    assert all(map(np.shares_memory, frames, buffers))
    np.testing.assert_array_equal(source.read_frame(1, buffers[0, :100]), frames[1])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source)).read_frame(2), frames[2])
    assert source.fingerprint == hash_bytes(file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("suffix", "dtype", "offset", "scale"),
    [
        ("png", np.uint16, 7735, 1),
        ("pgm", np.uint16, 300, 4),
        ("tif", np.int16, -500, 2),
        ("tif", np.int32, 100_000, 1),
        ("tif", np.float32, 20.5, 0.1),
        ("tif", np.float64, 0, 0.001),
    ],
)
def test_high_depth_frames_share_one_intensity_mapping(tmp_path, suffix, dtype, offset, scale):
    levels = np.zeros((4, 20, 20))
    levels[:, 5:15, 5:15] = np.array([51, 102, 255, 153])[:, None, None]
    frames = (levels * scale + offset).astype(dtype)
    frames[:, 2, 2] = np.nan if frames.dtype.kind == "f" else offset - 300  # a dead pixel
    frames[:, 17, 17], levels[:, 17, 17] = offset + 30_000, 255  # a hot pixel
    write_frames(tmp_path, frames, name="{}." + suffix)
    expected = np.repeat(levels[..., None], 3, axis=3)
    np.testing.assert_array_equal(list(open_frames(tmp_path).read(threads=2)), expected)
    np.testing.assert_array_equal(open_frames(tmp_path).read_frame(1), expected[1])


def test_a_full_range_16_bit_photograph_keeps_its_levels():
    frame = generate_moving_square()[0][0]
    data = cv2.imencode(".png", frame.astype(np.uint16) * 257)[1].tobytes()
    np.testing.assert_array_equal(decode_image(data, "f"), frame)


@pytest.mark.parametrize("name", ["png16", "tiff16", "tiff-float32"])
def test_thermal_sequences_track_like_their_8_bit_version(name):
    scores = run_cli("evaluate", get_shared_path(f"cases/thermal-16bit/{name}"), "--json").json
    assert scores["none"]["mean_iou"] == pytest.approx(0.94, abs=0.05)


def test_images_are_read_without_importing_pyav_or_torch(tmp_path):
    write_sequence(tmp_path)
    code = (
        "import pathlib, sys; from updatenet.data.frames import open_frames;"
        "list(open_frames(pathlib.Path(sys.argv[1])).read());"
        "assert not {'av', 'torch', 'rich'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
