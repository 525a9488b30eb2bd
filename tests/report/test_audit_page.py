import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CLASS = '"><img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def report(kram, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    x = np.random.default_rng(0).standard_normal((400, 5), "f4")
    columns = {"<script>": np.where(x[:, 0] > 0, CLASS, "plain"), "<b>": x[:, 1], "w": x[:, 2] > 1}
    columns["w"] = columns["w"].astype(float)
    pq.write_table(pa.table({"embedding": list(x), **columns}), folder / "x.parquet")
    np.save(folder / "z.npy", x[:, 2:])
    run = kram(
        *("audit", folder / "z.npy", "--original", folder / "x.parquet", "--json"),
        *("--concept", "<script>", "--concept", "<b>,w", "--report", folder / "r.html"),
        code=3,
    )
    return folder / "r.html", run.json


def test_names_from_the_file_are_escaped(report):
    page = report[0].read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "<img" not in page


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_the_page_in_a_browser(report):
    from playwright.sync_api import sync_playwright

    path, found = report
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert (requests, complaints) == ([path.as_uri()], [])
        assert page.title() == "Embedding audit: fail" and not page.locator("script, img").count()
        assert "variance in '<b>,w' could be predicted" in page.inner_text("#verdict")
        page.set_viewport_size({"width": 1000, "height": 800})
        assert page.get_by_text("Signature").bounding_box()["y"] < 800
        first_screen = page.inner_text("body").partition("Signature")[0]
        for said in ("before", "chance 50%", "limit 55%", "What was not tested", "not part of"):
            assert said in first_screen
        assert not page.locator("details table").first.is_visible()

        def split(title):
            """How far apart the two colours lie, in standard deviations."""
            dots = page.get_by_role("img", name=title).first.locator("circle")
            marks = dots.evaluate_all(
                "ds => ds.map(d => [d.getAttribute('fill'), d.cx.baseVal.value])"
            )
            colours, across = map(np.array, zip(*marks, strict=True))
            first = colours == colours[0]
            return abs(across[first].mean() - across[~first].mean()) / across.std()

        assert split("Before, coloured") > 1.5 and split("Now, coloured") < 0.8
        assert page.get_by_role("img", name="A_k against k").is_visible()
        page.emulate_media(media="print")
        text = page.inner_text("body")
        assert CLASS in text and f"{found['concepts'][0]['before']['leakage']:.3f}" in text
        assert "shuffled labels" in text and "SHA-256" in text
        page.emulate_media(media="screen")
        page.set_viewport_size({"width": 360, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
