"""Small encoded videos of drawn people, and what `process_video` stores for them."""

from contextlib import ExitStack
from dataclasses import dataclass

import av
import numpy as np

from avshards.pipeline import PreprocessSettings
from avshards.pipeline.shards.sample_reader import SampleReader, read_packed
from avshards.pipeline.shards.sample_writer import FaceState
from avshards.pipeline.toy.faces import Person, backdrop, draw_face
from avshards.pipeline.video import process_video


def scene(number, *people, width=320, height=240):
    """Frame `number` of people who talk and sway, each given as (seed, x, y, size)."""
    canvas = backdrop(height, width)
    for seed, x, y, size in people:
        sway, mouth = 2 * np.sin(number / 7 + seed), np.random.default_rng([seed, number // 2]).random()
        draw_face(canvas, Person.from_seed(seed), centre=(x + sway, y), size=size, mouth_open=mouth)
    return canvas


def talking(count, **size):
    return [scene(number, (1, 150, 100, 80), **size) for number in range(count)]


def remuxed(paths, out, *, options=None, change=lambda packet: packet):
    """The streams of all `paths` in one file. `change` gives the packet to write, or None."""
    with ExitStack() as stack:
        copy = stack.enter_context(av.open(out, "w", options=options))
        sources = [stack.enter_context(av.open(path)) for path in paths]
        copies = [[copy.add_stream_from_template(stream) for stream in source.streams] for source in sources]
        for source, streams in zip(sources, copies, strict=True):
            for packet in source.demux():
                if packet.size and (changed := change(packet)) is not None:
                    changed.stream = streams[packet.stream.index]
                    copy.mux(changed)
    return out


def delayed(packet, seconds):
    ticks = round(seconds / packet.time_base)
    packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
    return packet


@dataclass
class Stored:
    row: dict
    reader: SampleReader | None

    def frames(self, track=0):
        return self.reader.frames(range(self.row["num_frames"]), track=track)

    def geometry(self, name, track=0):
        return self.reader.geometry()[name][track]

    def centres(self, track=0):
        return self.geometry("face_boxes", track).reshape(-1, 2, 2).mean(axis=1)

    def detected(self, track=0):
        return self.reader.states[track] == FaceState.DETECTED

    def visible(self, track=0):
        return self.reader.states[track] != FaceState.ABSENT

    @property
    def waveform(self):
        return self.reader.waveform(0, self.reader.num_samples)


def process(path, **settings):
    settings = PreprocessSettings(**settings)
    with path.open("rb") as file:
        video = process_video(file, key="key", settings=settings)
    reader = video.sample and read_packed("key", video.sample, crop_size=settings.crop_size)
    return Stored(video.row, reader)


def psnr_db(first, second):
    return 10 * np.log10(255**2 / max(np.mean((first.astype(np.float32) - second) ** 2), 1e-9))
