"""The decoder and the listing of images, on files as users have them."""

import io
import os
import struct
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from osia.datasets.sources import list_images
from osia.errors import OsiaError
from osia.images.decoding import PILLOW_FORMATS, ImageError, get_worker_count, prefetch_map, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)
IMAGE = Image.fromarray(PIXELS)


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def build_png(width, height, depth, color_type, rows):
    "A PNG written without Pillow, which cannot write every kind."

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")


@pytest.mark.parametrize("name", ["IMAGE.JPG", "wrong.txt", "no extension", "画像 صورة.png"])
@pytest.mark.parametrize("format", PILLOW_FORMATS)
def test_format_is_detected_from_content(tmp_path, format, name):
    (tmp_path / name).write_bytes(encode_image(Image.new("RGB", (32, 24), (200, 100, 50)), format))
    [ref] = list_images(tmp_path / name)
    image = read_image(ref.source)
    assert (image.format, image.pixels.shape) == (format, (24, 32, 3))
    assert np.abs(image.pixels - np.array([200, 100, 50])).max() <= 4  # some formats are lossy


def test_lossy_flag_depends_on_codec_mode():
    assert not read_image(encode_image(IMAGE, "WEBP", lossless=True, exif=b"Exif\0\0II*\0")).lossy
    assert read_image(encode_image(IMAGE, "WEBP")).lossy
    assert not read_image(encode_image(IMAGE, "TIFF", compression="tiff_lzw")).lossy
    assert read_image(encode_image(IMAGE, "TIFF", compression="jpeg")).lossy


@pytest.mark.parametrize("channels, color_type", [(1, 0), (3, 2)])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_16_bit_png_is_scaled(channels, color_type, has_alpha):
    values = PIXELS[..., :channels]
    stored = np.dstack([values, np.full((24, 32), 255)]) if has_alpha else values
    rows = [row.tobytes() for row in (stored.astype(int) * 257).astype(">u2")]
    image = read_image(build_png(32, 24, 16, color_type + 4 * has_alpha, rows))
    assert np.array_equal(image.pixels, np.broadcast_to(values, PIXELS.shape))


@pytest.mark.parametrize("order", ["<u2", ">u2"])
def test_16_bit_tiff_is_scaled_even_when_dark(order):
    dark = np.array([[0, 255, 257, 514]], order)
    assert read_image(encode_image(Image.fromarray(dark), "TIFF")).pixels[0, :, 0].tolist() == [0, 0, 1, 2]


def test_alpha_is_composited_over_white():
    rgba = Image.fromarray(np.array([[[9, 8, 7, 255], [9, 8, 7, 0], [0, 0, 0, 51]]], np.uint8))
    assert read_image(encode_image(rgba, "PNG")).pixels.tolist() == [[[9, 8, 7], [255] * 3, [204] * 3]]
    assert read_image(encode_image(rgba.convert("LA"), "PNG")).pixels[0, :, 0].tolist() == [8, 255, 204]
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([1, 2, 3, 4, 5, 6])
    for format in ("PNG", "GIF"):
        assert read_image(encode_image(palette, format, transparency=1)).pixels.tolist() == [[[1, 2, 3], [255] * 3]]


def test_cmyk_jpeg_is_not_inverted():
    red = Image.new("CMYK", (16, 16), (0, 255, 255, 0))
    assert read_image(encode_image(red, "JPEG")).pixels[0, 0].tolist() == [255, 0, 0]


def test_icc_profile_is_applied_only_if_it_changes_colors():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, b"damaged"):
        assert np.array_equal(read_image(encode_image(IMAGE, "PNG", icc_profile=profile)).pixels, PIXELS)
    swapped = srgb.replace(b"rXYZ", b"****").replace(b"bXYZ", b"rXYZ").replace(b"****", b"bXYZ")
    displayed = read_image(encode_image(IMAGE, "PNG", icc_profile=swapped)).pixels
    assert np.abs(displayed.astype(int) - PIXELS[..., ::-1]).max() <= 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_every_orientation_is_applied_once(format):
    stored = read_image(encode_image(IMAGE, format)).pixels
    transposed = stored.swapaxes(0, 1)
    upright = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    upright += [transposed, transposed[:, ::-1], transposed[::-1, ::-1], transposed[::-1]]
    for orientation, expected in enumerate(upright, start=1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        file = encode_image(IMAGE, format, exif=exif)
        assert np.array_equal(read_image(file).pixels, expected)
        assert np.array_equal(read_image(Image.open(io.BytesIO(file))).pixels, expected)


def test_images_in_memory_give_the_files_pixels():
    import torch

    tensor = torch.from_numpy(PIXELS).permute(2, 0, 1)
    images = list_images(
        [IMAGE, PIXELS, tensor, torch.stack([tensor / 255] * 2), io.BytesIO(encode_image(IMAGE, "BMP"))]
    )
    assert [np.array_equal(read_image(image.source).pixels, PIXELS) for image in images] == [True] * 6


@pytest.mark.parametrize("array", [PIXELS.astype(float), PIXELS.astype(np.int64) + 2, np.full((8, 8), np.nan)])
def test_arrays_without_standard_white_level_are_rejected(array):
    with pytest.raises(ImageError, match=r"\[0, 1\]"):
        read_image(array)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format", PILLOW_FORMATS)
def test_truncated_file_is_rejected(format):
    file = encode_image(IMAGE, format)
    for length in range(1, len(file) - 30, len(file) // 20):
        with pytest.raises(ImageError, match=r"cut off|header is damaged"):
            read_image(file[:length])


def test_jpeg_requires_end_marker_and_allows_trailing_data():
    file = encode_image(IMAGE, "JPEG", comment=b"\xff\xd9")  # as in a thumbnail
    with pytest.raises(ImageError, match="cut off"):
        read_image(file[:-200] + bytes(20_000))
    assert np.array_equal(read_image(file + b"a video" + bytes(200)).pixels, read_image(file).pixels)
    camera = encode_image(IMAGE, "MPO", save_all=True, append_images=[IMAGE.rotate(90)])
    assert np.array_equal(read_image(camera).pixels, read_image(file).pixels)


def test_unreadable_file_error_names_the_cause(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "link.png").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "vector.png").write_bytes(encode_image(IMAGE, "EPS"))  # Pillow would hand this to Ghostscript
    for image, reason in zip(list_images(tmp_path), ["empty", "no such", "not a regular", "not an image"], strict=True):
        with pytest.raises(ImageError, match=reason):
            read_image(image.source)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_001, 100_000])
def test_oversized_image_is_rejected_from_its_header(side):
    with pytest.raises(ImageError, match="limit of 100 megapixels"):
        read_image(build_png(side, side, 8, 2, rows=[]))


def test_pillow_warnings_are_suppressed(tmp_path):
    # In a subprocess, since pytest replaces the filters on warnings.
    (tmp_path / "at the limit").write_bytes(build_png(10_000, 10_000, 1, 0, [bytes(1250)] * 10_000))
    (tmp_path / "bad exif").write_bytes(encode_image(IMAGE, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x05\0abc"))
    code = "import sys, osia.images; print([osia.images.read_image(file).pixels.shape for file in sys.argv[1:]])"
    process = subprocess.run([sys.executable, "-c", code, *sorted(tmp_path.iterdir())], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[(10000, 10000, 3), (24, 32, 3)]\n", "")


def test_system_files_are_ignored_in_directory_and_glob(tmp_path):
    expected_names = ["a.png", "notes.txt", "sub/b.png"]
    for name in [*expected_names, "labels.csv", ".DS_Store", "._a.png", "Thumbs.db", ".ipynb_checkpoints/a.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for images in (tmp_path, sorted(tmp_path.glob("*")), sorted(tmp_path.rglob("*.*"))):
        assert [image.name for image in list_images(images)] == [str(tmp_path / name) for name in expected_names]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_unicode_can_be_read_and_printed(tmp_path):
    IMAGE.save(tmp_path / os.fsdecode(b"caf\xe9.png"))
    [image] = list_images(tmp_path)
    assert image.name.encode().endswith(rb"caf\udce9.png")
    assert np.array_equal(read_image(image.source).pixels, PIXELS)


def test_empty_or_invalid_input_raises(tmp_path):
    for images, message in [(tmp_path, "No images"), ([tmp_path / "a", tmp_path / "b"], "No such"), (3, "from a")]:
        with pytest.raises(OsiaError, match=message):
            list_images(images)


# tests/data/*.heic were encoded with pillow-heif from four flat quadrants of these colors, 96 x 64 pixels in all.
HEIC_DIRECTORY = Path(__file__).parents[1] / "data"
QUADRANT_COLORS = np.array([[[200, 100, 50], [50, 100, 200]], [[60, 180, 90], [128, 128, 128]]])
# The same values read as Display P3, by the matrix from linear Display P3 to linear sRGB.
DISPLAY_P3_AS_SRGB = [[[215, 93, 31], [26, 101, 207]], [[0, 183, 78], [128, 128, 128]]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", QUADRANT_COLORS),
        ("rotated", np.rot90(QUADRANT_COLORS, -1)),  # orientation 6, in both the container and EXIF
        ("swapped_profile", QUADRANT_COLORS[..., ::-1]),
        ("display_p3", DISPLAY_P3_AS_SRGB),
        ("10_bit", QUADRANT_COLORS),
        ("10_bit_gray", QUADRANT_COLORS[..., :1]),
        ("alpha", np.where([[[1], [1]], [[1], [0]]], QUADRANT_COLORS, 255)),
    ],
)
def test_heic_gives_the_displayed_pixels(name, expected):
    image = read_image(HEIC_DIRECTORY / f"{name}.heic")
    assert (image.format, image.lossy) == ("HEIC", True)
    assert image.pixels.shape == ((96, 64, 3) if name == "rotated" else (64, 96, 3))
    assert np.abs(image.pixels[np.ix_([8, -8], [8, -8])] - np.array(expected)).max() <= 3
    assert "HEIF" not in Image.OPEN


def test_hdr_and_truncated_heic_files_are_rejected():
    with pytest.raises(ImageError, match=r"HDR \(PQ\)"):
        read_image(HEIC_DIRECTORY / "hdr.heic")
    content = (HEIC_DIRECTORY / "plain.heic").read_bytes()
    for length in range(12, len(content), 20):
        with pytest.raises(ImageError, match=r"cut off|header is damaged"):
            read_image(content[:length])


def test_only_heic_needs_pi_heif(monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    assert {read_image(encode_image(IMAGE, format)).format for format in PILLOW_FORMATS} == set(PILLOW_FORMATS)
    with pytest.raises(ImageError, match="needs the package pi-heif"):
        read_image(HEIC_DIRECTORY / "plain.heic")


@pytest.mark.parametrize("add_chunk", [PngImagePlugin.PngInfo.add_text, PngImagePlugin.PngInfo.add_itxt])
def test_compressed_png_text_is_read_up_to_the_limit(add_chunk):
    def make_png(text_bytes):
        metadata = PngImagePlugin.PngInfo()
        add_chunk(metadata, "workflow", "x" * text_bytes, zip=True)
        return encode_image(IMAGE, "PNG", pnginfo=metadata)

    assert np.array_equal(read_image(make_png(63 << 20)).pixels, PIXELS)
    with pytest.raises(ImageError, match="metadata is over the limit of 64 MB"):
        read_image(make_png(65 << 20))
    assert PngImagePlugin.MAX_TEXT_CHUNK == 1 << 20


@pytest.mark.parametrize(("core_count", "expected"), [(1, 1), (12, 12), (64, 16)])
def test_prefetch_has_one_worker_per_available_core(monkeypatch, core_count, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(core_count)), raising=False)
    barrier = threading.Barrier(expected, timeout=10)
    assert get_worker_count() == expected
    assert sorted(prefetch_map(lambda _: barrier.wait(), range(expected))) == list(range(expected))


def test_prefetch_bounds_concurrently_decoded_pixels(monkeypatch):
    monkeypatch.setattr("osia.images.decoding.MAX_CONCURRENT_PIXELS", 2 * 24 * 32)
    active = set()

    def count_active_tasks(index):
        read_image(PIXELS)
        read_image(PIXELS)  # a second image in one task must not deadlock
        active.add(index)
        time.sleep(0.02)
        active_count = len(active)
        active.remove(index)
        return active_count

    assert max(prefetch_map(count_active_tasks, range(16), worker_count=8)) == 2
