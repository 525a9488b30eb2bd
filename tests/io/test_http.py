"""Inputs on a web server, which runs in this process."""

import gzip
import hashlib
import os
import pickle
import socket
import tempfile
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.core.errors import KramError
from kram_cli.io import load_dataset, open_input
from kram_cli.io.files import web
from kram_cli.io.files.location import safe_name

QUERY = "?X-Sig=SECRET%2Fvalue&expires=1"


class Handler(BaseHTTPRequestHandler):
    """Like a store's signed URL, it answers only GET, and only with the signature."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        site, (name, _, query) = self.server, self.path[1:].partition("?")
        site.requests += not name.endswith(".kram.json")
        status = site.fail() or (403 if query != QUERY[1:] else 404 * (not Path(name).exists()))
        cut = site.cut()
        data = b"" if status else Path(name).read_bytes()
        self.send_response(status or 200)
        self.send_header("Content-Length", len(data))
        self.send_header("Location", site.redirect)
        self.end_headers()
        self.wfile.write(data[:cut])


@pytest.fixture
def site(monkeypatch, people):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(web, "_RETRY", web._RETRY.new(backoff_factor=0.001))
    pq.write_table(people.table(), "x.parquet")
    np.savez("x.npz", embedding=people.x, **people.columns)
    with h5py.File("x.h5", "w") as file:
        file["embedding"], file["age"] = people.x, people.age
    rows = (f'{age},"{row.tolist()}"\n' for age, row in zip(people.age, people.x, strict=True))
    Path("x.csv.gz").write_bytes(gzip.compress(("age,v\n" + "".join(rows)).encode()))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fail = server.cut = lambda: None
        server.requests = 0
        server.redirect = ""
        server.handle_error = lambda *_: None  # a client may hang up
        server.url = lambda name: f"http://me:SECRET@127.0.0.1:{server.server_port}/{name}{QUERY}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["x.parquet", "x.npz", "x.h5", "x.csv.gz"])
def test_a_signed_url_is_read_in_one_request(site, people, name):
    np.testing.assert_array_equal(load_dataset(site.url(name), concepts=["age"]).vectors, people.x)
    assert site.requests == 1


@pytest.mark.parametrize(
    ("status", "words"),
    [(401, "401 Unauthorized"), (403, "403 Forbidden"), (404, "404"), (503, "503 Service Unav")],
)
def test_a_status_is_reported_as_it_is_and_without_the_signature(site, status, words):
    site.fail = lambda: status
    with pytest.raises(KramError, match=words) as caught:
        load_dataset(site.url("x.parquet"))
    assert ("does not exist" in str(caught.value)) == (status == 404)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_a_passing_failure_is_tried_again(site, people):
    site.fail = lambda: 503 * (site.requests < 3)
    np.testing.assert_array_equal(load_dataset(site.url("x.parquet")).vectors, people.x)


def test_a_reply_that_is_cut_short_is_an_error(site):
    site.cut = lambda: -100
    with pytest.raises(KramError, match="broke off"):
        load_dataset(site.url("x.csv.gz"))


def test_a_download_that_breaks_off_is_started_again(site, people):
    site.cut = lambda: -100 if site.requests < 3 else None
    given = open_input(site.url("x.csv.gz"))
    np.testing.assert_array_equal(given.gather(np.arange(60)), people.x)
    assert given.sha256() == hashlib.sha256(Path("x.csv.gz").read_bytes()).hexdigest()
    assert site.requests == 3


def test_no_download_outlives_its_use(site, people, monkeypatch):
    Path("downloads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("downloads"))
    for name in ("age", "gender"):
        kram_cli.fit(people.x, {name: people.columns[name]}, method="leace", holdout=0).save(
            "m.kram"
        )
        assert kram_cli.load(site.url("m.kram")).info["concepts"][0]["name"] == name
    assert os.listdir("downloads") == []


def test_a_worker_refuses_other_bytes_than_the_run_began_with(site, people):
    sent = pickle.dumps(open_input(site.url("x.parquet")))
    assert sum(map(len, pickle.loads(sent).batches())) == 60
    pq.write_table(people.table(list(-people.x)), "x.parquet")
    with pytest.raises(KramError, match="changed while it was being read"):
        next(pickle.loads(sent).batches())


@pytest.mark.parametrize("target", ["http://127.0.0.1:{}/SECRET?s=SECRET", "nosuch://SECRET"])
def test_the_address_that_a_redirect_gives_is_not_shown(site, target):
    with socket.socket() as closed, pytest.raises(KramError, match="Cannot reach") as caught:
        closed.bind(("127.0.0.1", 0))
        site.fail = lambda: 302
        site.redirect = target.format(closed.getsockname()[1])
        load_dataset(site.url("x.parquet"))
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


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
        ("https://host/a@b.npy", "https://host/a@b.npy"),
        ("http://[::1]:8/a;jsessionid=1", "http://[::1]:8/a"),
        ("https://TOKEN@host/a#key=1", "https://host/a"),
        ("https://me@corp:pw@host/a", "https://host/a"),
        ("s3://KEY:se/cr+et@bucket/x?region=a", "s3://..."),
        ("https://me:123/pw@host/x", "https://..."),
        ("https://me:p?w@host/x", "https://..."),
        ("host/x?sig=1", "host/x"),
        ("zip://in/a.npy::s3://KEY:secret@bucket/x.zip", "zip://in/a.npy"),
        ("cache::https://host/x?sig=1", "cache::https://host/x"),
        ("in/part-?.npy", "in/part-?.npy"),
    ],
)
def test_safe_names(text, shown):
    assert safe_name(text) == shown
