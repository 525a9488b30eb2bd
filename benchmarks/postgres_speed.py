"""Time `kram apply` from table to table, beside psql's copy out and in plus `apply` on parquet.

    python benchmarks/postgres_speed.py emb.kram postgresql://me@127.0.0.1/scratch --rows 200000

The database needs pgvector. The tables kram_benchmark_* are made there, and dropped at the end.
"""

import argparse
import subprocess
import tempfile
import time

from apply_speed import own, timed

TABLES = "kram_benchmark_in", "kram_benchmark_copy", "kram_benchmark_out"


def psql(server: str, *commands: str) -> float:
    started = time.perf_counter()
    words = [word for command in commands for word in ("-c", command)]
    subprocess.run(["psql", "-q", "-v", "ON_ERROR_STOP=1", server, *words], check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("server")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    options, runs = parser.parse_args(), []
    source, copy, output = TABLES

    def table(name: str) -> str:
        return f"{options.server}{'&' if '?' in options.server else '?'}table={name}"

    def apply(path: str, output: str) -> tuple[float, float, str]:
        flags = ("--quiet", "--force", "--allow-drift")  # the rows are random
        return timed("-m", "kram_cli", "apply", options.model, path, "-o", output, *flags)

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/in.parquet"
        timed(*own("write_input", options.model, path, options.rows))
        try:
            apply(path, table(source))
            for _ in range(options.repeats):
                copying = psql(
                    options.server,
                    rf"\copy {source} to '{folder}/rows' (format binary)",
                    f"create table {copy} (like {source})",
                    rf"\copy {copy} from '{folder}/rows' (format binary)",
                )
                on_parquet = apply(path, f"{folder}/out.parquet")[0]
                runs.append((copying, on_parquet, *apply(table(source), table(output))[:2]))
                psql(options.server, f"drop table {copy}, {output}")
        finally:
            psql(options.server, f"drop table if exists {', '.join(TABLES)}")
    copying, on_parquet, seconds, megabytes = map(min, zip(*runs, strict=True))
    print(f"psql out and in    {copying:6.1f} s")
    print(f"apply on parquet   {on_parquet:6.1f} s")
    print(f"apply on tables    {seconds:6.1f} s  (peak {megabytes:.0f} MB)")
    print(f"ratio              {seconds / (copying + on_parquet):6.2f}")


if __name__ == "__main__":
    main()
