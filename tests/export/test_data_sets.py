"""Data sets from a stand-in hub, and from its client's cache."""

import shutil
from pathlib import Path

import pytest
from stand_in_hub import COMMIT, REFUSAL

SHARDS = [f"data/test-0000{index}-of-00002.jsonl" for index in range(2)]
FETCHED = {Path(shard).name: shard for shard in SHARDS}


@pytest.fixture
def fetch(hub, on_hub, exporter, tmp_path):
    """Returns the exit status, and either the fetched texts by file name or the error."""
    paths = [*SHARDS, "other.jsonl", "old/data/test-0.jsonl", "data/test/deeper.jsonl"]
    hub.repositories["tables"] = {path: path.encode() for path in paths}
    script, folder = Path(exporter[1]).with_name("dataset.py"), tmp_path / "fetched"

    def run(pattern="data/test*.jsonl"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        words = ["--hub=team/tables", f"--pattern={pattern}", f"--output={folder}"]
        status, text = on_hub([exporter[0], script, *words])
        return status, text or {file.name: file.read_text() for file in folder.iterdir()}

    return run


def test_a_pattern_matches_whole_paths_and_the_cache_serves_whatever_the_hub_answers(hub, fetch):
    assert fetch() == (0, FETCHED)
    for hub.status in (503, 429, 401, 403):
        assert fetch() == (0, FETCHED)


def test_a_cache_that_lacks_the_table_or_a_shard_of_it_does_not_serve(hub, fetch, tmp_path):
    assert fetch() == (0, FETCHED)
    hub.status = 503
    assert fetch("other.jsonl")[0] == 3
    (tmp_path / "hub/hub/datasets--team--tables/snapshots" / COMMIT / SHARDS[1]).unlink()
    assert fetch()[0] == 3


def test_without_a_cache_a_busy_hub_is_asked_again_and_a_refusal_is_quoted(hub, fetch):
    hub.status = 429
    status, message = fetch()
    assert status == 3
    assert hub.listings in (5, 6)
    assert "HTTP status 429" in message
    hub.status = 403
    assert fetch() == (
        2,
        f"team/tables: the hub refused the download with HTTP status 403: {REFUSAL}\n",
    )
    hub.status, hub.listing_statuses = None, [429]
    assert fetch() == (0, FETCHED)
