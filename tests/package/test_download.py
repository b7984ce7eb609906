import hashlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import load_splits

from joint_slu import download
from joint_slu.errors import InputError
from joint_slu.readers.file_discovery import SPLITS

CONTENT = b"to O\noslo B-city\nflight\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        failures = self.server.failures
        self.send_response(failures.pop() if failures else self.server.status)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.requested_paths = 200, CONTENT, []
        server.failures = []  # status codes of the first responses
        monkeypatch.setattr(time, "sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        digests = {f"{split}.txt": hashlib.sha256(CONTENT).hexdigest() for split in SPLITS}
        source = f"http://127.0.0.1:{server.server_port}/MixATIS_clean"
        monkeypatch.setitem(
            download.PUBLIC_DATASETS, "MixATIS", {"source": source, "sha256": digests}
        )
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("SLU_DATA", raising=False)
        yield server
        server.shutdown()


def test_dataset_is_downloaded_once(server):
    assert load_splits("MixATIS")["test"][0].words == ("to", "oslo")
    load_splits("MixATIS")
    assert server.requested_paths == [f"/MixATIS_clean/{split}.txt" for split in SPLITS]


def test_corrupt_cached_file_is_downloaded_again(server):
    path = download.download_dataset("MixATIS") / "dev.txt"
    path.write_bytes(CONTENT[:5])
    download.download_dataset("MixATIS")
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    "status, body, cause",
    [(200, CONTENT[:9], "IncompleteRead"), (200, CONTENT.upper(), "SHA-256"), (404, b"", "404")],
)
def test_failed_download_raises_and_is_not_cached(server, tmp_path, status, body, cause):
    server.status, server.body = status, body
    with pytest.raises(InputError, match=cause):
        download.download_dataset("MixATIS")
    assert not list(tmp_path.rglob("*.txt*"))


def test_offline_error_names_the_files_and_the_directory(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="put train.txt, dev.txt and test.txt from") as error:
        download.download_dataset("MixATIS")
    assert str(tmp_path / "slu" / "MixATIS") in str(error.value)


def test_slu_data_takes_precedence_and_prefers_the_cleaned_dataset(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SLU_DATA", str(tmp_path))
    for name in ("MixATIS", "MixATIS_clean"):
        (tmp_path / name).mkdir()
        assert download.download_dataset("MixATIS") == tmp_path / name
    assert not server.requested_paths


def test_download_retries_transient_errors(server):
    server.failures = [429, 503]
    assert (download.download_dataset("MixATIS") / "train.txt").read_bytes() == CONTENT
    assert len(server.requested_paths) == 2 + len(SPLITS)


def test_download_reports_the_status_after_the_last_retry(server):
    server.status = 503
    with pytest.raises(InputError, match="503"):
        download.download_dataset("MixATIS")
    assert len(server.requested_paths) == 4


def test_concurrent_first_downloads_both_succeed(server, monkeypatch):
    barrier = threading.Barrier(2, timeout=30)  # both temporary files exist before either rename
    monkeypatch.setattr(os, "fsync", lambda _: barrier.wait())
    with ThreadPoolExecutor(2) as pool:
        [directory] = set(pool.map(download.download_dataset, ["MixATIS"] * 2))
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == {
        f"{split}.txt": CONTENT for split in SPLITS
    }
