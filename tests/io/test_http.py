"""Inputs on a web server, which runs in this process."""

import gzip
import os
import re
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.errors import KramError
from kram_cli.io import http, load_dataset
from kram_cli.io.urls import safe_name

QUERY = "?X-Sig=SECRET%2Fvalue&expires=1"


class Handler(BaseHTTPRequestHandler):
    """Like a store's signed URL, it answers only GET, and only with the signature."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        site, (name, _, query) = self.server, self.path[1:].partition("?")
        start, stop = map(int, re.findall(r"\d+", self.headers["Range"]))
        site.starts.append(start)
        status = site.fail(start) or (
            403 if query != QUERY[1:] else 404 * (not Path(name).exists())
        )
        data, headers = b"" if status else Path(name).read_bytes(), {"ETag": site.tag(start)}
        if site.ranges and not status:
            status, headers["Content-Range"] = 206, f"bytes {start}-{stop}/{len(data)}"
            data = data[start : stop + 1]
        self.send_response(status or 200)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(data[: site.cut(start)])


@pytest.fixture
def site(monkeypatch, people):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(http, "_PAUSES", (0.001, 0.001))
    monkeypatch.setattr(http, "_BUFFER", 512)
    pq.write_table(people.table(), "x.parquet")
    np.savez("x.npz", embedding=people.x, **people.columns)
    with h5py.File("x.h5", "w") as file:
        file["embedding"], file["age"] = people.x, people.age
    rows = (f'{age},"{row.tolist()}"\n' for age, row in zip(people.age, people.x, strict=True))
    Path("x.csv.gz").write_bytes(gzip.compress(("age,v\n" + "".join(rows)).encode()))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fail = server.cut = lambda start: None
        server.tag, server.ranges, server.starts = lambda start: "a", True, []
        server.handle_error = lambda *_: None  # a client may hang up
        server.url = lambda name: f"http://me:SECRET@127.0.0.1:{server.server_port}/{name}{QUERY}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["x.parquet", "x.npz", "x.h5", "x.csv.gz"])
def test_a_signed_url_is_read(site, people, name, ranges):
    site.ranges = ranges
    np.testing.assert_array_equal(load_dataset(site.url(name), concepts=["age"]).vectors, people.x)


@pytest.mark.parametrize(
    ("status", "words"),
    [(401, "401 Unauthorized"), (403, "403 Forbidden"), (404, "404"), (503, "503 Service Unav")],
)
@pytest.mark.parametrize(("name", "first"), [("x.parquet", 0), ("x.npz", 1), ("x.h5", 2057)])
def test_a_status_is_reported_as_it_is_and_without_the_signature(site, status, words, name, first):
    site.fail = lambda start: status * (start >= first)
    with pytest.raises(KramError, match=words) as caught:
        load_dataset(site.url(name))
    assert ("does not exist" in str(caught.value)) == (status == 404 and not first)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_a_passing_failure_or_a_cut_reply_is_tried_again(site, people):
    site.fail = lambda start: 503 * (len(site.starts) % 4 == 1)
    site.cut = lambda start: -1 if len(site.starts) % 4 == 2 else None
    np.testing.assert_array_equal(load_dataset(site.url("x.parquet")).vectors, people.x)


def test_a_file_that_is_replaced_midway_is_refused(site):
    site.tag = lambda start: "b" if start else "a"
    with pytest.raises(KramError, match="changed while it was being read"):
        load_dataset(site.url("x.npz"))


def test_a_server_that_is_not_there(site, kram):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        run = kram("inspect", f"http://127.0.0.1:{closed.getsockname()[1]}/x.npy{QUERY}", code=2)
    assert "refused" in run.err and "SECRET" not in run.err


def test_apply_stores_no_signature_and_writes_to_no_server(site, people, kram):
    kram_cli.fit(people.x, {"age": people.age}, method="leace", holdout=0).save("m.kram")
    command = ("apply", site.url("m.kram"), site.url("x.parquet"), "--json", "-o")
    runs = [kram(*command, "o.csv"), kram(*command, site.url("o.csv"), code=2)]
    runs += [kram("apply", site.url("x.npz"), "x.npz", "-o", "o.npz", code=2)]
    assert runs[0].json["rows"] == 60 and "only reads http" in runs[1].err
    assert not any("SECRET" in run.out + run.err for run in runs)
    assert not any(b"SECRET" in Path(name).read_bytes() for name in os.listdir())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pw@host:8/a@b.npy?sig=x/y@z#f", "https://host:8/a@b.npy"),
        ("https://host:8/a@b.npy", "https://host:8/a@b.npy"),
        ("http://[::1]:8/a@b", "http://[::1]:8/a@b"),
        ("s3://KEY:se/cr+et@bucket/x?region=a", "s3://bucket/x"),
        ("cache::https://host/x?sig=1", "cache::https://host/x"),
        ("in/part-?.npy", "in/part-?.npy"),
    ],
)
def test_safe_names(text, shown):
    assert safe_name(text) == shown


def test_a_folder_is_listed_by_its_index_pages(site, people):
    site.RequestHandlerClass = SimpleHTTPRequestHandler
    Path("in/day=1").mkdir(parents=True)
    np.save("in/a #1.npy", people.x[:20]), np.save("in/day=1/b.npy", people.x[20:])
    for path, rows in ("in", 60), ("in/", 60), ("in/*.npy", 20):
        data = load_dataset(f"http://127.0.0.1:{site.server_port}/{path}")
        np.testing.assert_array_equal(data.vectors, people.x[:rows])
