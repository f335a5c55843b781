"""`find_picture` on borders, pages, plain images and degenerate input."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from osia.images.layout import find_picture

HEIGHT, WIDTH = 150, 203
QUALITIES = [None, 75, 90]


def make_picture(height: int = HEIGHT, width: int = WIDTH, seed: int = 0) -> Image.Image:
    "Smooth random colours with fine noise."
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(70, 190, (9, 9, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray((smooth + rng.integers(-6, 7, smooth.shape)).astype(np.uint8))


def to_pixels(image: Image.Image, quality: int | None = None) -> np.ndarray:
    "The pixels of `image`, after JPEG compression unless `quality` is None."
    if quality is None:
        return np.asarray(image)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("color", ["white", "black", "gold"])
@pytest.mark.parametrize("widths", [(1, 1, 1, 1), (5, 5, 5, 5), (3, 40, 17, 9), (0, 30, 0, 30), (0, 61, 0, 0)])
def test_border_is_removed(widths, color, quality):
    image = ImageOps.expand(make_picture(), widths, color)
    assert find_picture(to_pixels(image, quality)) == (widths[1], widths[0], HEIGHT, WIDTH)


@pytest.mark.parametrize("quality", QUALITIES)
def test_nested_frames_are_removed(quality):
    image = ImageOps.expand(ImageOps.expand(make_picture(), 3, "black"), 22, "white")
    assert find_picture(to_pixels(image, quality)) == (25, 25, HEIGHT, WIDTH)


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("corner_radius", [0, 10])
@pytest.mark.parametrize(("background", "foreground"), [("white", "black"), ("#121212", "white")])
def test_main_picture_is_found_in_page(background, foreground, corner_radius, quality):
    page = Image.new("RGB", (640, 400), background)
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 640, 40), "navy")
    draw.rectangle((0, 41, 90, 400), "gray")
    for top in range(61 + HEIGHT + 3, 380, 18):
        draw.text((110, top), "A paragraph near the picture. " * 3, foreground, font_size=15, anchor="lt")
    mask = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, WIDTH - 1, HEIGHT - 1), corner_radius, 255)
    page.paste(make_picture(), (245, 61), mask)
    page.paste(make_picture(100, 100, seed=1), (120, 61))
    assert find_picture(to_pixels(page, quality)) == (61, 245, HEIGHT, WIDTH)


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("seed", range(3))
def test_plain_image_is_returned_whole(seed, quality):
    assert find_picture(to_pixels(make_picture(seed=seed), quality)) == (0, 0, HEIGHT, WIDTH)


def test_objects_on_constant_backdrop_stay_in_one_box():
    image = Image.new("RGB", (400, 300), "white")
    mask = Image.new("L", (151, 151))
    ImageDraw.Draw(mask).regular_polygon((75, 75, 75), 4, rotation=45, fill=255)
    for position in (20, 30), (220, 120):
        image.paste(make_picture(151, 151), position, mask)
    left, top, right, bottom = ImageOps.invert(image).getbbox()
    assert find_picture(to_pixels(image)) == (top, left, bottom - top, right - left)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (7, 9), (32, 32), (33, 900), (200, 200)])
def test_flat_and_noise_images_are_returned_whole(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    assert find_picture(noise) == find_picture(np.zeros_like(noise)) == (0, 0, *shape)


def test_box_is_nonempty_and_in_bounds_for_random_rectangles():
    rng = np.random.default_rng(0)
    for _ in range(100):
        height, width = rng.integers(32, 160, 2)
        pixels = np.zeros((height, width, 3), np.uint8)
        for _ in range(4):
            region = pixels[rng.integers(height) :, rng.integers(width) :][: rng.integers(99), : rng.integers(99)]
            region[:] = rng.integers(0, 256, region.shape if rng.random() < 0.5 else 3)
        box = find_picture(pixels[:, ::-1])
        assert all(type(value) is int for value in box)
        assert 0 <= box[0] < box[0] + box[2] <= height and 0 <= box[1] < box[1] + box[3] <= width
