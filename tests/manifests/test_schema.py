import pyarrow as pa
import pyarrow.compute as pc

from avshards.manifests.rows import DescribedRow, ManifestRow
from avshards.manifests.schema import DESCRIBED, SCHEMA, Split, Status, manifest_from_rows


def test_the_typed_rows_have_the_schemas_columns():
    assert list(DescribedRow.__annotations__) == DESCRIBED.names
    assert list(ManifestRow.__annotations__) == SCHEMA.names


def test_statuses_and_splits_are_stored_as_plain_text():
    manifest = manifest_from_rows([{"status": Status.NO_FACE, "split": Split.VAL}])
    assert manifest.select(["status", "split"]).to_pylist() == [{"status": "no_face", "split": "val"}]
    assert pc.equal(manifest["status"], Status.NO_FACE) == pa.chunked_array([[True]])
