"""The audit from encoded videos to its page, and `show`."""

import html
import json
import os
import re
import shutil
import subprocess

import av
import cv2
import numpy as np
import pytest

from avshards.manifests import audit_manifest
from avshards.manifests.schema import manifest_from_rows
from avshards.pipeline import PreprocessSettings
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.video import process_video
from support.caches import numbered_frames, write_cache

MARKUP = '<img src=x onerror="document.title=1"><b>$&'
# Loads the page in a frame, and prints what the browser made of it.
PROBE = """<iframe src="page.html" width="1100" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.innerText,
    pictures: all('img').map(picture => picture.naturalWidth),
    bars: all('#silence figure').map(figure => [...figure.querySelectorAll('i')].map(bar => bar.offsetHeight)),
    outside: all('script, link, [href], [src]:not([src^=data])').length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  })"></iframe><pre></pre>"""


def test_shortcuts_planted_in_videos_are_found_on_their_manipulation(tmp_path):
    random, rows = np.random.default_rng(0), []
    for person in range(12):
        for method in (None, "honest", "silent", "resampled", "longer"):
            rate = 22050 if method == "resampled" else 16000
            waveform = random.uniform(-0.5, 0.5, rate // 5 + 960 * (method == "longer"))
            waveform[: 480 * (method == "silent")] = 0
            frames = random.integers(0, 255, (5, 32, 32, 3), np.uint8)
            write_video(tmp_path / "clip.mov", frames, waveform=waveform, sample_rate=rate, audio_codec="pcm_s16le")
            with (tmp_path / "clip.mov").open("rb") as file:
                row = process_video(file, key="clip", settings=PreprocessSettings(cropped=True, crop_size=32)).row
            labels = {"label": "fake" if method else "real", "method": method, "identity": str(person)}
            rows.append(row | labels | {"path": f"{person}-{method}.mov"})
    shortcuts = audit_manifest(manifest_from_rows(rows)).shortcuts
    assert {(shortcut.feature, shortcut.method) for shortcut in shortcuts if shortcut.flagged and shortcut.method} == {
        ("leading_silence_s", "silent"),
        ("sample_rate", "resampled"),
        ("audio_excess_s", "longer"),
    }


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    videos = [
        {
            "path": f"{person}/{MARKUP if fake else 'real'}.mp4",
            "label": "fake" if fake else "real",
            "method": MARKUP if fake else None,
            "identity": str(person),
            "split": ("train", "val", "test")[person % 3],
            "leading_silence_s": 0.1 * fake,
            "face_score": 0.99 - person / 100,
            "detected_share": 1.0,
            "num_frames": 5,
        }
        for person in range(12)
        for fake in (False, True)
    ]
    write_cache(folder := tmp_path_factory.mktemp("cache"), videos)
    return folder


def test_the_page_in_a_browser(cli, cache, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    assert cli("audit", cache, "--html", tmp_path / "page.html")[0] == 0
    (tmp_path / "probe.html").write_text(PROBE)
    flags = ["--headless", "--disable-gpu", "--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *flags, *offline, *as_root, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    page = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dumped, re.DOTALL)[1]))

    assert [line for line in page["text"].splitlines() if line][1].endswith("it has 1 shortcut.")
    assert f"11/{MARKUP}.mp4" in page["text"].partition("The least certain tracks")[2]
    assert (page["outside"], page["overflow"]) == (0, False)
    assert page["pictures"] == [5 * 112] * 16
    assert [np.flatnonzero(bars).tolist() for bars in page["bars"]] == [[0], [10]]


def test_without_faces_the_page_has_no_picture_and_no_local_path(cli, cache, tmp_path):
    _, output, _ = cli("audit", cache, "--html", tmp_path / "page.html", "--no-faces", "--json")
    page = (tmp_path / "page.html").read_text()
    assert json.loads(output)["verdict"] in page
    assert not any(text in page for text in ("<img", "base64", str(cache.parent)))


def test_the_page_is_written_without_the_shards(cli, cache, tmp_path):
    shutil.copytree(cache, tmp_path / "copy", ignore=shutil.ignore_patterns("shards"))
    assert cli("audit", tmp_path / "copy", "--html", tmp_path / "page.html")[0] == 0
    assert "This sample cannot be read" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("size", "rate"), [(32, 16000), (33, 12345), (32, None)])
def test_show_writes_every_frame_at_its_time_with_its_sound(cli, tmp_path, size, rate):
    times_s, tone = (
        np.cumsum([0, *[0.04, 0.08] * 5]),
        rate and 0.5 * np.sin(np.arange(rate // 2) * 2 * np.pi * 440 / rate),
    )
    frames = numbered_frames(11, size) * 20
    video = {"path": "a/b.mp4", "tracks": [frames[::-1], frames], "times_s": times_s, "waveform": tone}
    key = write_cache(tmp_path / "cache", [video | {"sample_rate": rate or 16000}], crop_size=size)["key"][0].as_py()
    assert cli("show", tmp_path / "cache", "a/b.mp4", "--track", 1, "--out", tmp_path / "out")[0] == 0

    with av.open(tmp_path / "out" / f"{key}-track1.mp4") as container:
        decoded = list(container.decode())
    pictures = [frame for frame in decoded if isinstance(frame, av.VideoFrame)]
    assert [frame.time for frame in pictures] == pytest.approx(times_s, abs=0.001)
    assert [frame.to_ndarray(format="rgb24").mean() for frame in pictures] == pytest.approx(np.arange(11) * 20, abs=3)
    sound = [frame.to_ndarray()[0] for frame in decoded if isinstance(frame, av.AudioFrame)]
    assert np.corrcoef(np.concatenate(sound)[: len(tone)], tone)[0, 1] > 0.99 if rate else not sound
    top_row = cv2.imread(str(tmp_path / "out" / f"{key}-track1.png"))[100, 125:1265:120, 0]
    assert (np.diff(top_row.astype(int)) >= 0).all() and top_row[0] == 0 and top_row[-1] == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "nobody"], "has no video with the key 'nobody'"),
        (["show", "0/real.mp4", "--track", "1"], "has tracks 0 to 0, not 1"),
        (["audit", "--html", "manifest.parquet"], "a file that ends in .html"),
        (["audit", "--against", "nowhere"], "nowhere is not a cache"),
    ],
)
def test_a_mistake_gets_one_line(cli, cache, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, error = cli(arguments[0], cache, *arguments[1:])
    assert (status, error.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in error
