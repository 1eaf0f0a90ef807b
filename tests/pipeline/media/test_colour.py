"""Matrices that FFmpeg does not convert. The frames are made by the forward equations of ITU-T H.273."""

import av
import numpy as np
import pytest

from support.scenes import process

COLOURS = np.random.default_rng(0).integers(20, 236, (32, 32, 3)) / 255


def ycgco(red, green, blue):
    return 219 * np.array([green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4, (red - blue) / 2])


def constant_luminance(red, green, blue):
    light = [np.where(x < 0.081, x / 4.5, ((x + 0.099) / 1.099) ** (1 / 0.45)) for x in (red, green, blue)]
    luminance = 0.2627 * light[0] + 0.6780 * light[1] + 0.0593 * light[2]
    luma = np.where(luminance < 0.018, 4.5 * luminance, 1.099 * luminance**0.45 - 0.099)
    blue_difference = (blue - luma) / np.where(blue <= luma, 1.9404, 1.5816)
    red_difference = (red - luma) / np.where(red <= luma, 1.7184, 0.9936)
    return np.array([219 * luma, 224 * blue_difference, 224 * red_difference])


def from_bt709_primaries(red, green, blue):
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    return np.array([219 * luma, 224 * (blue - luma) / 1.8556, 224 * (red - luma) / 1.5748])


def stored_from(path, forward, tag, bits):
    levels = (forward(*np.moveaxis(COLOURS, -1, 0)) + np.reshape([16, 128, 128], (3, 1, 1))) * 2 ** (bits - 8)
    frame = av.VideoFrame(32, 32, "yuv444p" if bits == 8 else "yuv444p10le")
    dtype = np.uint8 if bits == 8 else np.uint16
    for plane, values in zip(frame.planes, levels, strict=True):
        np.frombuffer(plane, dtype).reshape(32, -1)[:, :32] = np.rint(values)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0"}, width=32, height=32, pix_fmt=frame.format.name)
        stream.colorspace = tag
        stream.color_primaries = 1
        container.mux(stream.encode(frame) + stream.encode())
    return process(path, cropped=True, crop_size=32, image_format="png")


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize(("forward", "tag"), [(ycgco, 8), (constant_luminance, 10), (from_bt709_primaries, 12)])
def test_rare_matrices_give_the_colours_that_were_coded(tmp_path, forward, tag, bits):
    stored = stored_from(tmp_path / "v.mp4", forward, tag, bits)
    assert np.abs(stored.frames()[0] - 255 * COLOURS).mean() < 0.8


def test_a_matrix_that_cannot_be_converted_is_named(tmp_path):
    row = stored_from(tmp_path / "v.mp4", ycgco, 14, 10).row
    assert row["status"] == "unreadable"
    assert "coded as ICtCp" in row["error"]
