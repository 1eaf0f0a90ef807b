"""How well grouping by face finds the people of a cache whose videos are named, and its speed at 120,000 faces.

python -m benchmarks.face_groups CACHE [--weights FILE | --dlib FOLDER]
python -m benchmarks.face_groups --faces 120000
"""

import argparse
import time
import tracemalloc
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.metrics import pair_confusion_matrix

from avshards.cli.terminal import print_table
from avshards.core.arrays import positions
from avshards.pipeline import open_cache
from avshards.pipeline.people import network
from avshards.pipeline.people.clustering import cluster
from avshards.pipeline.people.embeddings import Embed, embed_rows, vectors_of
from avshards.pipeline.people.grouping import SIMILARITY, group_tracks

from .results import save


def dlib_network(folder: Path) -> Embed:
    """`folder` holds the models of the package face-recognition-models. dlib aligns each face by its own landmarks."""
    import dlib

    landmarks = dlib.shape_predictor(str(folder / "shape_predictor_5_face_landmarks.dat"))
    model = dlib.face_recognition_model_v1(str(folder / "dlib_face_recognition_resnet_model_v1.dat"))

    def embed(crops: Sequence[np.ndarray], box: network.Box) -> np.ndarray:
        left, _, right, bottom = box
        square = dlib.rectangle(left, bottom - (right - left), right, bottom)  # as dlib's own detector frames a face
        vectors = np.array([model.compute_face_descriptor(crop, landmarks(crop, square)) for crop in crops])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def accuracy(place: str, embed: Embed, similarities: Sequence[float]) -> dict:
    cache = open_cache(place)
    videos = cache.manifest.filter((pc.field("status") == "ok") & pc.field("identity").is_valid())
    videos = videos.filter(pc.field("label").is_null() | (pc.field("label") == "real"))
    batches = videos.to_batches(4)
    embed_rows(cache, batches[0].to_pylist(), embed)  # imports and warms up
    started = time.process_time()
    faces = pa.concat_tables(embed_rows(cache, rows.to_pylist(), embed) for rows in batches)
    seconds = (time.process_time() - started) / len(videos)
    vectors, rows = vectors_of(faces), positions(faces["key"], videos["key"].combine_chunks())
    table = []
    for similarity in similarities:
        groups = group_tracks(vectors, rows, np.ones(len(rows), bool), similarity)[faces["track"].to_numpy() == 0]
        (apart, joined), (parted, together) = pair_confusion_matrix(videos["identity"].to_numpy(), groups) // 2
        table.append(
            [similarity, len(set(groups)), f"{together} of {together + parted}", f"{joined} of {joined + apart}"]
        )
    print_table(["similarity", "groups", "one person's pairs joined", "other pairs joined"], table)
    print(f"{len(videos)} videos of {len(videos['identity'].unique())} people; {seconds:.3f} CPU seconds a video.")
    return {"videos": len(videos), "embedding_cpu_s_per_video": seconds, "by_similarity": table}


def scale(faces: int) -> dict:
    """Made-up embeddings of 960 people, as DFDC has, each 0.7 alike."""
    generator = np.random.default_rng(0)
    truth = generator.integers(960, size=faces)
    vectors = generator.standard_normal((faces, 512), np.float32) * 0.65
    vectors += generator.standard_normal((960, 512), np.float32)[truth]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    tracemalloc.start()
    started = time.process_time()
    labels = cluster(vectors, SIMILARITY)
    figures = {"faces": faces, "cpu_s": time.process_time() - started, "groups": int(labels.max() + 1)}
    figures["peak_megabytes"] = (vectors.nbytes + tracemalloc.get_traced_memory()[1]) / 1e6
    print_table(list(figures), [list(figures.values())])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", nargs="?")
    parser.add_argument("--weights", help="InceptionResnetV1's weights")
    parser.add_argument("--dlib", type=Path, help="measure dlib's face model, from this folder, instead")
    parser.add_argument("--faces", type=int, default=20_000, help="without a cache: how many to cluster")
    arguments = parser.parse_args()
    if not arguments.cache:
        save("face_clustering", scale(arguments.faces))
    elif arguments.dlib:
        save("face_groups_dlib", accuracy(arguments.cache, dlib_network(arguments.dlib), np.arange(89, 99) / 100))
    else:
        embed = network.FaceNetwork(network.read_weights(arguments.weights))
        save("face_groups", accuracy(arguments.cache, embed, np.arange(3, 9) / 10))


if __name__ == "__main__":
    main()
