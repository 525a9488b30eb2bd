from xml.etree import ElementTree

import pytest

from kram_cli.report.page import Axis, Chart


@pytest.mark.parametrize(
    ("low", "high", "marks"),
    [(0, 1, [0, 0.2, 0.4, 0.6, 0.8, 1]), (-0.06, 0.11, [-0.05, 0, 0.05, 0.1]), (3, 3, [3])],
)
def test_ticks_are_round_numbers_within_the_axis(low, high, marks):
    assert Axis(low, high).marks() == marks


def test_points_land_in_the_frame_and_labels_stay_text():
    chart = Chart('a "title"', Axis(1, 100, "<k>", [1, 10], log=True), Axis(0, 1))
    chart.dots([(10, 0.5), (1e9, -4)], "red")
    chart.caption((10, 0.5), "</svg><script>")
    svg = ElementTree.fromstring(chart.__html__())
    x, y, width, height = (float(svg.find("rect").get(k)) for k in ("x", "y", "width", "height"))
    places = [(float(dot.get("cx")), float(dot.get("cy"))) for dot in svg.iter("circle")]
    assert places == [(x + width / 2, y + height / 2), (x + width, y + height)]
    assert {"<k>", "</svg><script>"} <= set(svg.itertext())
    assert svg.get("aria-label") == 'a "title"'
