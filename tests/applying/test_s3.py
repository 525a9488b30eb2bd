"""A real S3-protocol server, on this machine only."""

from pathlib import Path

import numpy as np
import pytest

from kram_cli.io import load_dataset, read_bytes, sha256_of, write_bytes

boto3 = pytest.importorskip("boto3")
moto = pytest.importorskip("moto.server")


@pytest.fixture(scope="module")
def s3():
    server = moto.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        client = boto3.client("s3", endpoint_url=f"http://{endpoint}", region_name="us-east-1")
        client.create_bucket(Bucket="bucket")

        def url(key):
            return f"s3://bucket/{key}?endpoint_override={endpoint}&scheme=http&region=us-east-1"

        def keys(prefix):
            found = client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
            return [each["Key"].removeprefix(prefix) for each in found]

        url.keys, url.client = keys, client
        yield url
    server.stop()


@pytest.fixture(scope="module")
def rows(job, s3):
    write_bytes(s3("m.kram"), (job.root / "m.kram").read_bytes())
    return np.random.default_rng(0).normal(0.5, 1, (50, 64)).astype("f4")


def test_model_input_and_output_folder_on_s3(s3, rows, kram, job):
    Path("in/day=a b").mkdir(parents=True)
    for name in ("day=a b/2.npy", "day=a b/10.npy"):
        np.save(f"in/{name}", rows := -rows)
        write_bytes(s3(f"in/{name}"), Path("in", name).read_bytes())
    assert sha256_of(s3("in")) == sha256_of("in") == sha256_of(s3("in/*/*.npy"))
    command = ("apply", s3("m.kram"), s3("in"), "-o", s3("out"))
    assert kram(*command).out.strip() == "Wrote 100 rows in 2 shards to s3://bucket/out"
    assert s3.keys("out/") == ["_SUCCESS", "_kram.json", "day=a b/10.npy", "day=a b/2.npy"]
    kram(*job.command[:2], "in", "-o", "out")
    assert sha256_of(s3("out")) == sha256_of("out")

    assert "--force" in kram(*command, code=2).err
    for key in ("_SUCCESS", "day=a b/2.npy"):
        s3.client.delete_object(Bucket="bucket", Key=f"out/{key}")
    assert kram(*command, "--resume", "--json").json["resumed_shards"] == 1
    assert sha256_of(s3("out")) == sha256_of("out")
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
