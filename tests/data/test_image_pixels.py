"""Decoded and resized pixels, against Pillow's."""

import io
import struct
import zlib

import numpy as np
import pytest
from image_probe.images import encoded, picture, write_files
from PIL import Image, ImageOps


def as_viewed(content, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these, where a viewer scales.
        image = Image.fromarray((np.asarray(image) >> 8).astype("u1"))
    image = image.convert("RGBA")
    if mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert(mode)


def png_of(header, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    parts = chunk(b"IHDR", struct.pack(">IIBBBBB", *header)) + chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + parts + chunk(b"IEND", b"")


def deep_interlaced_png(image):
    """16-bit RGB in Adam7's seven passes, neither of which Pillow writes."""
    values = (np.asarray(image).astype("u2") * 257).astype(">u2")
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = [b"\0" + row.tobytes() for y, x, dy, dx in passes for row in values[y::dy, x::dx]]
    return png_of((*image.size, 16, 2, 0, 0, 1), b"".join(rows))


def top_down_bmp(image):
    content = bytearray(encoded(ImageOps.flip(image), "BMP"))
    content[22:26] = struct.pack("<i", -image.height)
    return bytes(content)


def every_kind():
    rgb, rgba = picture(41, 30), picture(41, 30, channels=4)
    grey, palette = rgb.convert("L"), rgb.quantize(50)
    deep = Image.fromarray(np.asarray(grey).astype("u2") * 257)
    frames = {"save_all": True, "append_images": [picture(41, 30, seed=1)]}
    return {
        "plain.jpg": encoded(rgb, "JPEG"),
        "full-colour.jpg": encoded(rgb, "JPEG", subsampling=0, quality=95),
        "progressive.jpg": encoded(rgb, "JPEG", progressive=True),
        "grey.jpg": encoded(grey, "JPEG"),
        "cmyk.jpg": encoded(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG"),
        "two-pictures.jpg": encoded(rgb, "MPO", **frames),
        "trailing-bytes.jpg": encoded(rgb, "JPEG") + b"a video",
        "stray-bytes.jpg": encoded(rgb, "JPEG").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "png-named.jpg": encoded(rgb, "PNG"),
        "no-suffix": encoded(rgb, "JPEG"),
        "alpha.png": encoded(rgba, "PNG"),
        "grey.png": encoded(grey, "PNG"),
        "grey-alpha.png": encoded(rgba.convert("LA"), "PNG"),
        "one-bit.png": encoded(rgb.convert("1"), "PNG"),
        "palette.png": encoded(palette, "PNG"),
        "palette-4-bit.png": encoded(rgb.quantize(12), "PNG", bits=4),
        "palette-clear.png": encoded(palette, "PNG", transparency=3),
        "colour-key.png": encoded(rgb, "PNG", transparency=rgb.getpixel((3, 3))),
        "grey-16.png": encoded(deep, "PNG"),
        "interlaced-16.png": deep_interlaced_png(rgb),
        "lossy.webp": encoded(rgb, "WEBP"),
        "alpha.webp": encoded(rgba, "WEBP", lossless=True),
        "animated.webp": encoded(rgb, "WEBP", **frames),
        "plain.bmp": encoded(rgb, "BMP"),
        "32-bit.bmp": encoded(rgba, "BMP"),
        "palette.bmp": encoded(palette, "BMP"),
        "grey.bmp": encoded(grey, "BMP"),
        "one-bit.bmp": encoded(rgb.convert("1"), "BMP"),
        "top-down.bmp": top_down_bmp(rgb),
        "plain.gif": encoded(palette, "GIF"),
        "clear.gif": encoded(palette, "GIF", transparency=3),
        "animated.gif": encoded(rgb, "GIF", **frames),
    }


def differences(loaded, files, expect):
    """The largest difference of each file that has one."""
    assert loaded["train"] == sorted(files)
    found = {
        name: np.abs(pixels.astype(int) - np.asarray(expect(files[name]))).max()
        for name, pixels in zip(loaded["train"], loaded["train_x"], strict=True)
    }
    return {name: difference for name, difference in found.items() if difference > 0}


@pytest.mark.parametrize(
    ("mode", "shape"), [("RGB", [30, 41, 3]), ("L", [30, 41]), ("RGBA", [-1, -1, 4])]
)
def test_every_kind_of_file_has_the_colours_that_a_viewer_shows(images, tmp_path, mode, shape):
    files = every_kind()
    if mode == "RGBA":  # Nothing says what colour a clear pixel of a GIF has.
        del files["clear.gif"]
    loaded = images.load(write_files(tmp_path / "all", files), shape)
    assert loaded["train_x"].dtype == "uint8"
    assert differences(loaded, files, lambda content: as_viewed(content, mode)) == {}


def test_channels_may_come_first_and_the_cache_changes_nothing(images, tmp_path):
    folder = write_files(tmp_path / "all", every_kind())
    last = images.load(folder, [9, 14, 3], resize="pad")["train_x"]
    for cache_bytes in (0, 2000):
        first = images.load(folder, [3, 9, 14], resize="pad", cache_bytes=cache_bytes)["train_x"]
        np.testing.assert_array_equal(first, last.transpose(0, 3, 1, 2))


def oriented_files(width, height):
    files = {}
    for orientation in range(10):  # 0 and 9 mean nothing.
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x0112] = orientation
        size = (height, width) if 5 <= orientation <= 8 else (width, height)
        for kind in ("JPEG", "PNG", "WEBP"):
            files[f"{orientation}.{kind}"] = encoded(picture(*size), kind, exif=exif)
    return files


def test_photographs_are_turned_upright(images, tmp_path):
    files = oriented_files(40, 30)
    loaded = images.load(write_files(tmp_path / "turned", files), [30, 40, 3])
    assert differences(loaded, files, as_viewed) == {}


RESIZERS = {
    "stretch": lambda image, size: image.resize(size, Image.BILINEAR),
    "crop": lambda image, size: ImageOps.fit(image, size, Image.BILINEAR),
    "pad": lambda image, size: ImageOps.pad(image, size, Image.BILINEAR),
}


@pytest.mark.parametrize("resize", RESIZERS)
@pytest.mark.parametrize("size", [(16, 16), (23, 9), (50, 71)])
def test_resizing_is_pillows_but_for_rounding(images, tmp_path, resize, size):
    random = np.random.default_rng(0)
    files = oriented_files(37, 29)
    for i, (width, height) in enumerate([size, (1, 1), *random.integers(12, 150, (20, 2))]):
        noise = random.integers(0, 256, (height, width, 3), dtype="u1")
        files[f"noise-{i}.png"] = encoded(Image.fromarray(noise), "PNG")
    loaded = images.load(write_files(tmp_path / "sizes", files), [*size[::-1], 3], resize=resize)
    found = differences(loaded, files, lambda content: RESIZERS[resize](as_viewed(content), size))
    assert max(found.values(), default=0) <= 1, found


@pytest.mark.parametrize("resize", RESIZERS)
def test_a_large_jpeg_is_decoded_small_and_looks_the_same(images, tmp_path, resize):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(picture(1003, 755), "JPEG", exif=exif)
    write_files(tmp_path, {"large.jpg": content})
    (pixels,) = images.load("large.jpg", [24, 28, 3], resize=resize)["train_x"]
    error = np.abs(pixels.astype(int) - np.asarray(RESIZERS[resize](as_viewed(content), (28, 24))))
    assert error.max() <= 3
    assert error.mean() < 0.5


def test_real_photographs(images, data_folder):
    folder = data_folder("photos/val/cats")
    loaded = images.load(folder, [64, 64, 3])
    expected = [
        RESIZERS["stretch"](Image.open(folder / name), (64, 64)) for name in loaded["train"]
    ]
    assert len(expected) == 100
    assert np.abs(loaded["train_x"].astype(int) - np.array(expected)).mean() < 0.5


def test_a_file_that_is_cut_anywhere_is_refused_or_whole(images, tmp_path):
    whole = every_kind()
    files = {
        f"{name}-{percent}.jpg": content[: len(content) * percent // 100]
        for name, content in whole.items()
        for percent in (1, 5, 20, 50, 80, 95, 100)
    }
    loaded = images.load(write_files(tmp_path / "cut", files), [30, 41, 3], skip_broken=True)
    assert {f"{name}-100.jpg" for name in whole} <= set(loaded["train"])
    for name, pixels in zip(loaded["train"], loaded["train_x"], strict=True):
        np.testing.assert_array_equal(pixels, as_viewed(whole[name.rsplit("-", 1)[0]]), name)


def test_damage_never_crashes(images, tmp_path):
    random = np.random.default_rng(0)
    files = {}
    for name, content in {**every_kind(), **oriented_files(8, 6)}.items():
        for i in range(12):
            damaged = np.frombuffer(content, "u1").copy()
            places = random.integers(0, min(len(damaged), 700 if i % 2 else 10**6), 2)
            damaged[places] ^= 1 << random.integers(0, 8, 2, dtype="u1")
            files[f"{name}-{i}.jpg"] = damaged.tobytes()
    loaded = images.load(write_files(tmp_path / "damaged", files), [8, 8, 3], skip_broken=True)
    assert 0 < len(loaded["train"]) < len(files)


def test_too_many_pixels_are_refused_by_the_header(images, tmp_path):
    jpeg, bmp, gif = (encoded(picture(), kind) for kind in ("JPEG", "BMP", "GIF"))
    frame = jpeg.index(b"\xff\xc0") + 5
    files = {
        "a.png": png_of((20000, 20000, 8, 2, 0, 0, 0), bytes(1000)),
        "a.jpg": jpeg[:frame] + struct.pack(">HH", 20000, 20000) + jpeg[frame + 4 :],
        "a.bmp": bmp[:18] + struct.pack("<ii", 20000, -20000) + bmp[26:],
        "a.gif": gif[:6] + struct.pack("<HH", 20000, 20000) + gif[10:],
    }
    message = images.load(write_files(tmp_path / "huge", files), [8, 8, 3], status=2)
    for name in files:
        assert f"{name}: has 20000 x 20000 pixels, and the limit is 200 million" in message
