"""The demo's data: vectors of made-up people."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_ROWS = 8_000
_WIDTH = 64
_TOPICS = ("food", "health", "money", "music", "sport", "travel")


def people_parquet(seed: int) -> bytes:
    """A parquet file with an id, an age, a gender, a topic and a unit-norm embedding.

    Age lies along a line and a curve, and gender in a shift and in whether two coordinates agree
    in sign, so a linear eraser leaves both readable.
    """
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, _ROWS)
    female = rng.random(_ROWS) < 0.5
    topic = rng.integers(len(_TOPICS), size=_ROWS)

    x = rng.standard_normal((_ROWS, _WIDTH)) * np.geomspace(1.6, 0.3, _WIDTH)
    x += rng.standard_normal((len(_TOPICS), _WIDTH))[topic] * np.geomspace(0.9, 0.2, _WIDTH)
    years = (age - age.mean()) / age.std()
    x[:, 20] = years + 0.4 * rng.standard_normal(_ROWS)
    x[:, 21] = np.cos(2.2 * years) + 0.3 * rng.standard_normal(_ROWS)
    x[:, 22] += np.where(female, 0.7, -0.7)
    x[:, 23] = np.abs(x[:, 23]) * np.sign(x[:, 24]) * np.where(female, 1, -1)
    x = x @ np.linalg.qr(rng.standard_normal((_WIDTH, _WIDTH)))[0]
    x /= np.linalg.norm(x, axis=1, keepdims=True)

    table = pa.table(
        {
            "id": [f"p{index:05}" for index in range(_ROWS)],
            "age": age,
            "gender": np.where(female, "female", "male"),
            "topic": np.array(_TOPICS)[topic],
            "embedding": pa.FixedSizeListArray.from_arrays(x.astype(np.float32).ravel(), _WIDTH),
        }
    )
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()
