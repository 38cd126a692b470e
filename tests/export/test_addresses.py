"""A learned press's artefact from an address, served on the loopback interface."""

import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from safetensors.numpy import load_file

from kvbench_export.cli import main

TABLE = [[0.25, 0.5]]
np.save(NPY := io.BytesIO(), TABLE)
NPY = NPY.getvalue()
# Maps each exact request to the status, headers and body of its response.
ANSWERS = {
    "/curves.npy?download=true": (200, {}, NPY),
    "/my%20curves.npy?sig=a%2Fb/c&x=1": (200, {}, NPY),
    "/get?id=1": (200, {"Content-Disposition": 'attachment; filename="../c.npy"'}, NPY),
    "/get?id=2": (302, {"Location": "/curves.npy?download=true"}, b""),
    "/duo/heads.tsv?raw=1": (200, {}, b"0.25\t0.5\n"),
    "/duo/config.json?raw=1": (200, {}, b'{"sink_size": 4, "recent_size": 8}'),
    "/blob/curves.npy": (200, {}, b"\n<!DOCTYPE html>\n<html>"),
    "/lfs/curves.npy": (200, {}, b"version https://git-lfs.github.com/spec/v1\n"),
    "/busy.npy": (503, {}, b""),
    "/cut.npy": (200, {"Content-Length": str(len(NPY))}, NPY[:-4]),
    "/folder/": (200, {}, b"a listing"),
}


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = ANSWERS.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def output(output):
    return output.with_suffix(".safetensors")


@pytest.fixture
def convert(output, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield lambda path, member="": main(
            [address + path, f"--artefact={member}", f"--output={output}"]
        )
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "member"),
    [
        ("/curves.npy?download=true", ""),
        ("/curves.npy?download=true#top", "model.safetensors"),
        ("/my curves.npy?sig=a%2Fb/c&x=1", ""),
        ("/get?id=1", ""),
        ("/get?id=2", ""),
        ("/duo/heads.tsv?raw=1", "heads.tsv"),
        ("/duo/?raw=1", "heads.tsv"),
    ],
)
def test_an_address_may_have_a_query(convert, output, path, member):
    assert convert(path, member) == 0
    assert load_file(output)["table"].tolist() == TABLE
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/blob/curves.npy", 2, "it is a web page"),
        ("/lfs/curves.npy", 2, "it is a Git LFS pointer"),
        ("/absent.npy", 2, "HTTP status 404"),
        ("/folder/", 2, "the address of one file"),
        ("/busy.npy", 3, "HTTP status 503"),
        ("/cut.npy", 3, "the download broke off"),
    ],
)
def test_what_came_in_place_of_the_file_is_named(convert, output, capsys, path, status, cause):
    assert convert(path) == status
    assert cause in capsys.readouterr().err
    assert not list(output.parent.iterdir())
