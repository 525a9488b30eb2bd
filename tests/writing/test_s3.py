"""Real S3-protocol servers, on this machine only."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from kram_cli.io import load_dataset, read_bytes, sha256_of, sources, write_bytes
from kram_cli.io.files.location import Location
from kram_cli.io.writing import sink

pytestmark = pytest.mark.slow

boto3 = pytest.importorskip("boto3")
moto = pytest.importorskip("moto.server")


def digest(address):
    return sha256_of(sources(address))


@contextmanager
def moto_server(folder):
    server = moto.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@contextmanager
def seaweed_server(folder):
    """From conda-forge's `seaweedfs`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on the PATH")
    services = [
        f"{s}.port{grpc}" for s in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
    ]
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in services]
        ports = {name: each.getsockname()[1] for name, each in zip(services, sockets, strict=True)}
    flags = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder, "s3": "true"}
    flags |= {"master.telemetry": "false", "s3.port.iceberg": 0, "master.volumeSizeLimitMB": 16}
    flags |= {"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock", "volume.max": 20}
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 90
            while True:
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield ports["s3.port"]
        finally:
            server.kill()


@pytest.fixture(scope="module", params=[moto_server, seaweed_server], ids=["moto", "seaweedfs"])
def s3(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        endpoint = f"127.0.0.1:{stack.enter_context(request.param(tmp_path_factory.mktemp('s3')))}"
        client = boto3.client("s3", endpoint_url=f"http://{endpoint}", region_name="us-east-1")
        client.create_bucket(Bucket="bucket")

        def url(key):
            return f"s3://bucket/{key}?endpoint_override={endpoint}&scheme=http&region=us-east-1"

        def keys(prefix):
            found = client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
            return [each["Key"].removeprefix(prefix) for each in found]

        url.keys, url.client = keys, client
        yield url


@pytest.fixture(scope="module")
def rows(job, s3):
    write_bytes(s3("m.kram"), (job.root / "m.kram").read_bytes())
    return np.random.default_rng(0).normal(0, 1, (50, 64)).astype("f4")


def test_model_input_and_output_folder_on_s3(s3, rows, kram, job):
    Path("in/day a b").mkdir(parents=True)
    for name in ("day a b/2.npy", "day a b/10.npy"):
        np.save(f"in/{name}", rows := rows[::-1])
        write_bytes(s3(f"in/{name}"), Path("in", name).read_bytes())
    assert digest(s3("in")) == digest("in") == digest(s3("in/*/*.npy"))
    command = ("apply", s3("m.kram"), s3("in"), "-o", s3("out"))
    assert "Wrote 100 rows in 2 shards to s3://bucket/out," in kram(*command).out
    assert s3.keys("out/") == ["_SUCCESS", "_kram.json", "day a b/10.npy", "day a b/2.npy"]
    kram(*job.command[:2], "in", "-o", "out")
    assert digest(s3("out")) == digest("out")

    assert "--force" in kram(*command, code=2).err
    for key in ("_SUCCESS", "day a b/2.npy"):
        s3.client.delete_object(Bucket="bucket", Key=f"out/{key}")
    assert kram(*command, "--resume", "--json").json["resumed_shards"] == 1
    assert digest(s3("out")) == digest("out")
    assert "inside the input" in kram(*command[:4], s3("in/x"), code=2).err


@pytest.mark.parametrize("extension", ["parquet", "npz", "h5", "csv"])
def test_every_format_on_s3(s3, rows, kram, extension):
    np.save("x.npy", rows)
    for output in (s3(f"x.{extension}"), f"x.{extension}"):
        kram("apply", s3("m.kram"), "x.npy", "-o", output)
    assert read_bytes(s3(f"x.{extension}")) == Path(f"x.{extension}").read_bytes()
    remote, local = (
        load_dataset(path).vectors for path in (s3(f"x.{extension}"), f"x.{extension}")
    )
    np.testing.assert_array_equal(remote, local)


def test_a_failed_run_leaves_no_object(s3, rows, kram):
    np.save("x.npy", rows * np.nan)
    kram("apply", s3("m.kram"), "x.npy", "-o", s3("bad/x.parquet"), code=2)
    assert s3.keys("bad/") == []
    assert "s3://bucket/none does not exist" in kram("inspect", s3("none"), code=2).err


def test_a_folder_on_a_store_is_never_replaced_in_part(s3, rows, kram):
    Path("in").mkdir(), np.save("in/0.npy", rows)
    command = "apply", s3("m.kram"), "in", "-o", s3("once"), "--force"
    kram(*command)
    before = digest(s3("once"))
    assert "Write a new folder" in kram(*command, "--dtype", "float64", code=2).err
    assert digest(s3("once")) == before


def test_a_time_that_head_rounds_is_no_change(s3, rows, kram, monkeypatch):
    """MinIO lists times to the millisecond, and gives whole seconds for one object."""
    info = Location.info
    monkeypatch.setattr(Location, "info", lambda place: info(place)._replace(version="0"))
    np.save("x.npy", rows)
    write_bytes(s3("timed/0.npy"), Path("x.npy").read_bytes())
    for given, output in (("timed", "out"), ("timed", "a.npy"), ("timed/0.npy", "b.npy")):
        assert kram("apply", s3("m.kram"), s3(given), "-o", output, "--json").json["rows"] == 50


def test_the_input_is_known_under_another_login(s3, rows, kram):
    np.save("x.npy", rows)
    write_bytes(s3("own.npy"), Path("x.npy").read_bytes())
    same = s3("own.npy").replace("s3://", "s3a://dummy:dummy@")
    run = kram("apply", s3("m.kram"), s3("own.npy"), "-o", same, "--force", code=2)
    assert "is an input" in run.err and "dummy" not in run.err


def test_an_object_that_is_too_large_is_refused_before_it_is_whole(s3, rows, kram, monkeypatch):
    np.save("x.npy", rows)
    monkeypatch.setattr(sink, "LARGEST_S3_OBJECT", rows.nbytes + 100)
    for name, flags in {"x.npy": ["--dtype", "float64"], "x.csv": []}.items():
        run = kram("apply", s3("m.kram"), "x.npy", "-o", s3(f"large/{name}"), *flags, code=2)
        assert "Write a folder of shards" in run.err
    assert s3.keys("large/") == []
