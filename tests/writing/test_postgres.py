"""A real PostgreSQL server with pgvector, on this machine only."""

import datetime
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.api.applying import job
from kram_cli.io import inputs, load_dataset, open_input
from kram_cli.io.postgres import writing
from kram_cli.io.postgres.tables import safe_name

pytestmark = pytest.mark.slow

PASSWORD, ROWS = "hunter2secret", 300
RANDOM = np.random.default_rng(0)
SEX = RANDOM.choice(["f", "m"], ROWS)
X = np.float32(np.float16(RANDOM.normal(size=(ROWS, 6)) + (SEX == "m")[:, None]))


def missing(what):
    (pytest.fail if os.environ.get("KRAM_REQUIRE_POSTGRES") else pytest.skip)(f"no {what}")


@pytest.fixture(scope="module")
def port():
    if not (shutil.which("initdb") and shutil.which("pg_ctl")):
        missing("PostgreSQL")
    user = "nobody" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as free:
        number = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(*command):
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        os.chmod(folder, 0o777)
        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "data", "-N", "-EUTF8", "-Ume", "-Apassword", "--pwfile=password")
        settings = f"-h 127.0.0.1 -p {number} -k '' -F"
        run("pg_ctl", "-D", "data", "-o", settings, "-l", "log", "start")
        yield number
        run("pg_ctl", "-D", "data", "-m", "immediate", "stop")


@pytest.fixture
def db(port, monkeypatch):
    """A function that runs SQL, in a database with the table `docs`. It has `url(table)`."""
    monkeypatch.setattr(inputs, "BATCH_BYTES", 64 * 192)
    kram_cli.fit(X, {"sex": SEX}, method="leace", holdout=0).save("m.kram")
    server = f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
    with psycopg.connect(server, autocommit=True) as connection:

        def sql(statement):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

        if not sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
            missing("pgvector")
        sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE EXTENSION vector")
        sql("CREATE TABLE docs (id bigint PRIMARY KEY, sex text, v vector(6))")
        with connection.cursor().copy("COPY docs FROM STDIN") as copy:
            for row in range(ROWS):
                copy.write_row((2**60 + row, SEX[row], str(X[row].tolist())))
        sql.url = lambda table: f"{server}?table={table}"
        sql.tables = lambda: sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        yield sql


def columns(db, table):
    return db(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute "
        f"WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    )


def erased():
    return kram_cli.load("m.kram").transform(X)


@pytest.mark.parametrize("kind", ["vector(6)", "vector", "halfvec(6)", "real[]"])
def test_vectors_keep_their_type(db, kram, kind):
    db(f"ALTER TABLE docs ALTER v TYPE {kind} USING v::{kind}")
    kram("apply", "m.kram", db.url("docs"), "-o", db.url("clean"))
    assert columns(db, "clean") == [("id", "bigint", True), ("v", kind, False)]
    written = [row for (row,) in db("SELECT v::real[] FROM clean ORDER BY id")]
    np.testing.assert_allclose(written, erased(), atol=4e-3 if "half" in kind else 1e-5)


def test_other_columns_keep_their_types_values_nulls_and_key(db, kram):
    db("CREATE TYPE mood AS ENUM ('up', 'down')")
    more = {
        "numeric(30,10)": "12345678901234567890.0123456789",
        "jsonb": '{"a": [1]}',
        "uuid": "123e4567-e89b-12d3-a456-426614174000",
        "timestamptz": "2024-03-01 12:00:00.000001+02",
        "timestamp": "infinity",
        "date": "1900-01-01",
        "mood": "up",
        "varchar(5)": "",
        "int[]": "{1,NULL}",
        "bytea": r"\x00ff",
        "float8": "NaN",
        "bool": "f",
        "real[]": "{0.1,NULL,NaN,-Infinity}",
        "float8[]": "{}",
        "char(3)": "a",
        "float4[][]": "{{1,2},{3,4}}",
        "interval": "1 mon 2 sec",
    }
    for index, (kind, value) in enumerate(more.items()):
        db(f"ALTER TABLE docs ADD c{index} {kind}")
        db(f"UPDATE docs SET c{index} = '{value}' WHERE mod(id, 2) = 0")
    db("ALTER TABLE docs ADD c_null int")
    kram("apply", "m.kram", db.url("docs"), "-o", db.url("clean"), "--keep", "c*,sex")
    assert columns(db, "clean") == columns(db, "docs")
    cells = "SELECT to_jsonb(t) - 'v' FROM {} t ORDER BY id"
    assert db(cells.format("clean")) == db(cells.format("docs"))
    key = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'p' AND conrelid = "
    assert db(key + "'clean'::regclass") == [("PRIMARY KEY (id)",)]


def test_names_stay_names(db, kram):
    db("""ALTER TABLE docs ADD "a""; DROP TABLE docs; --%s{}" int""")
    output = db.url("x%3B%20DROP%20TABLE%20docs")
    kram("apply", "m.kram", db.url("public.docs"), "-o", output, "--keep", "a*")
    assert sorted(db.tables()) == [("docs",), ("x; DROP TABLE docs",)]
    assert columns(db, '"x; DROP TABLE docs"')[-1][0] == 'a"; DROP TABLE docs; --%s{}'


def test_no_table_is_lost(db, kram):
    db("CREATE VIEW seen AS TABLE docs; CREATE TABLE clean AS SELECT id, v FROM docs LIMIT 1")
    for given, output, flags, words in [
        ("docs", "clean", [], "--force"),
        ("docs", "public.docs", ["--force"], "is an input"),
        ("seen", "docs", ["--force"], "is an input"),
        ("clean", "seen", ["--force"], "not a table"),
        ("docs", "clean", ["--force", "--keep", "sex"], "differs in 'sex'"),
        ("clean", "docs", ["--force"], "differs in 'sex'"),
        ("nothing", "new", [], "does not exist"),
    ]:
        run = kram("apply", "m.kram", db.url(given), "-o", db.url(output), *flags, code=2)
        assert words in run.err and PASSWORD not in run.err
    db("UPDATE docs SET v = NULL WHERE id = (SELECT max(id) FROM docs)")
    command = "apply", "m.kram", db.url("seen"), "-o", db.url("clean"), "--force"
    assert "has no vector" in kram(*command, code=2).err
    assert db("SELECT count(*) FROM clean") == [(1,)] and len(db.tables()) == 2
    kram(*command, "--on-bad-rows", "drop")
    assert db("SELECT count(*) FROM clean") == [(ROWS - 1,)]


def test_a_lost_connection_leaves_nothing(db, kram, monkeypatch):
    def vectors_after_a_cut(column, vectors=writing._vectors):
        db("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'INSERT%'")
        return vectors(column)

    monkeypatch.setattr(job, "_BATCH_BYTES", 1)
    monkeypatch.setattr(writing, "_vectors", vectors_after_a_cut)
    kram("apply", "m.kram", db.url("docs"), "-o", db.url("clean"), code=2)
    assert db.tables() == [("docs",)]


def test_files_go_in_and_come_out(db, kram):
    day = [datetime.date(2020, 1, 1), None] * (ROWS // 2)
    table = pa.table({"id": range(ROWS), "day": day, "tags": [["a"]] * ROWS, "v": list(X)})
    pq.write_table(table, "x.parquet")
    kram("apply", "m.kram", "x.parquet", "-o", db.url("clean"), "--keep", "*")
    assert [each[1] for each in columns(db, "clean")] == ["bigint", "date", "jsonb", "vector(6)"]
    assert db("SELECT day, tags FROM clean ORDER BY id LIMIT 2") == [(day[0], ["a"]), (None, ["a"])]
    assert "already erased" in kram("apply", "m.kram", db.url("clean"), "-o", "a.csv", code=2).err
    kram("apply", "m.kram", db.url("docs"), "-o", "out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == [2**60 + row for row in range(ROWS)]
    np.testing.assert_allclose(load_dataset("out.parquet").vectors, erased(), atol=1e-5)


def test_labels_and_originals_may_be_tables_and_views_in_any_order(db):
    db("CREATE VIEW mixed AS SELECT * FROM docs ORDER BY random()")
    db("CREATE TABLE bare AS SELECT id, v FROM docs")
    for options in ({"labels": [db.url("mixed")]}, {"original": db.url("mixed")}):
        data = load_dataset(db.url("bare"), id_column="id", concepts=["sex"], **options)
        assert data.concepts[0].values.tolist() == (SEX == "m").tolist()
    data = load_dataset(db.url("mixed"), concepts=["sex"])
    assert data.concepts[0].values.tolist() == [
        SEX[X.tolist().index(row)] == "m" for row in data.vectors.tolist()
    ]


def test_the_password_is_written_nowhere(db, kram):
    url = db.url("docs")
    runs = [
        kram("fit", url, "--concept", "sex", "--method", "leace", "--json"),
        kram("apply", "docs.kram", url, "-o", db.url("clean"), "--json"),
        kram("audit", url, "--concept", "sex", "--report", "a.html", "--json", code=3),
        kram("inspect", f"{url.replace(':' + PASSWORD, '')}&password={PASSWORD}", "--json"),
        kram("inspect", url.replace("/postgres?", "/none?"), code=2),
        kram("inspect", url.replace("127.0.0.1", "[bad"), code=2),
    ]
    said = "".join(run.out + run.err for run in runs) + Path("a.html").read_text()
    said += str(db("SELECT obj_description('clean'::regclass)"))
    assert PASSWORD not in said and PASSWORD.encode() not in Path("docs.kram").read_bytes()


def test_libpq_finds_the_server_and_the_password(db, port, monkeypatch):
    Path("pgpass").write_text(f"*:*:*:me:{PASSWORD}"), os.chmod("pgpass", 0o600)
    settings = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "me", "PGPASSFILE": "pgpass"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert len(load_dataset("postgresql:///postgres?table=docs")) == ROWS


@pytest.mark.parametrize(
    "address",
    [
        "me:{}@host/db?table=t",
        "host/db?table=t&password=p@{}",
        "host:5432?table=t&password=p@{}",
        "host/db?table=t&a_secret_of_the_future={}",
        "host/db?table=t&password=a&{}",
        "me:{}/x@host/db?table=t",
        "me:12/{}@host/db?table=t",
        "me:a?{}@host/db?table=t",
        "me:a@{}@host/db?table=t",
    ],
)
def test_only_the_safe_parts_of_an_address_are_shown(address):
    assert PASSWORD not in safe_name("postgresql://" + address.format(PASSWORD))


def test_force_replaces_the_rows_and_keeps_the_table(db, kram):
    db("CREATE TABLE clean (id bigint, v halfvec(6), added date DEFAULT now())")
    db("INSERT INTO clean (id) VALUES (1); ALTER TABLE clean ENABLE ROW LEVEL SECURITY")
    table = "SELECT oid, relrowsecurity FROM pg_class WHERE relname = 'clean'"
    before = db(table)
    command = "apply", "m.kram", db.url("docs"), "-o", db.url("clean"), "--force"
    kram(*command), kram(*command)
    assert db(table) == before and db("SELECT count(*) FROM clean") == [(ROWS,)]
    db("CREATE UNIQUE INDEX ON clean (id)")
    db("CREATE TABLE notes (id bigint REFERENCES clean (id) ON DELETE CASCADE)")
    assert "foreign key of 'notes'" in kram(*command, code=2).err


def test_rows_that_a_policy_hides_are_not_lost_in_silence(db, kram):
    db(f"CREATE ROLE limited LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA public TO limited")
    db("GRANT SELECT ON docs TO limited; ALTER TABLE docs ENABLE ROW LEVEL SECURITY")
    db("CREATE POLICY half ON docs USING (sex = 'f')")
    given = db.url("docs").replace("//me:", "//limited:")
    assert "row-level security" in kram("apply", "m.kram", given, "-o", "out.npy", code=2).err


def test_dates_keep_their_meaning_in_any_style(db, kram, monkeypatch):
    monkeypatch.setenv("PGDATESTYLE", "SQL, DMY")
    db("ALTER TABLE docs ADD seen timestamp(3) DEFAULT '2024-02-03', ADD due date")
    db("UPDATE docs SET due = CASE sex WHEN 'f' THEN date 'infinity' ELSE '2024-02-03' END")
    kram("apply", "m.kram", db.url("docs"), "-o", "out.parquet", "--keep", "seen,due")
    written = pq.read_table("out.parquet").to_pydict()
    assert set(written["seen"]) == {datetime.datetime(2024, 2, 3)}
    assert set(written["due"]) == {"infinity", "2024-02-03"}


def test_a_table_is_read_once_so_its_order_cannot_change(db):
    given = open_input(db.url("docs"))
    db("UPDATE docs SET sex = sex WHERE mod(id, 3) = 0")
    db("SET lock_timeout = 5000; CLUSTER docs USING docs_pkey; DELETE FROM docs")
    np.testing.assert_array_equal(given.gather(np.arange(ROWS)), X)
    assert not given.sample.ordered
