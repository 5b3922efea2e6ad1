"""Plot each camera's recall against its false alarm rate, as SVG."""

import math
from collections.abc import Iterator
from html import escape

from penwatch.calibration.selection import Calibration, CameraCalibration

PANEL_WIDTH, PANEL_HEIGHT = 640, 320
LEFT, RIGHT, TOP, BOTTOM = 60, 600, 50, 260
STYLE = (
    "text{font:12px sans-serif;text-anchor:middle}line{stroke:#ddd}.title{font-weight:bold}"
    ".limit{stroke:#b3261e;stroke-dasharray:4}.interval{stroke:#9db8d6}"
    "polyline{fill:none;stroke:#1f5fa8}circle{fill:#1f5fa8}.recommended{fill:#1b7f3b}"
)


def render_plot(calibration: Calibration) -> str:
    """Return an SVG document with one panel per camera."""
    panels = [
        f'<g transform="translate(0 {index * PANEL_HEIGHT})">'
        f"{''.join(_iter_panel_elements(name, camera, calibration.max_false_alarms))}</g>"
        for index, (name, camera) in enumerate(calibration.cameras.items())
    ]
    size = f'width="{PANEL_WIDTH}" height="{PANEL_HEIGHT * len(panels)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}><style>{STYLE}</style>'
        f'<rect {size} fill="white"/>{"".join(panels)}</svg>\n'
    )


def _iter_panel_elements(name: str, camera: CameraCalibration, limit: float) -> Iterator[str]:
    points = [
        (point.threshold, point.false_alarms_per_camera_day, point.recall)
        for point in camera.curve
        if point.false_alarms_per_camera_day and point.recall
    ]
    max_rate = max([2 * limit, *(rate.high for _, rate, _ in points)])

    def to_x(rate: float) -> float:
        """Scale `rate` linearly near 0, and logarithmically above `limit`."""
        return LEFT + (RIGHT - LEFT) * math.log1p(rate / limit) / math.log1p(max_rate / limit)

    def to_y(recall: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * recall

    center_x = (LEFT + RIGHT) / 2
    status = f"threshold {camera.threshold:g}" if camera.threshold else camera.status
    yield _draw_text(center_x, 20, f"{name}: {status.replace('_', ' ')}", "title")
    yield _draw_text(LEFT - 25, TOP - 15, "Recall")
    yield _draw_text(center_x, BOTTOM + 40, "False alarms per camera-day. Bars are 95% intervals")
    for tick in 0, 0.25, 0.5, 0.75, 1:
        yield _draw_line(LEFT, to_y(tick), RIGHT, to_y(tick))
        yield _draw_text(LEFT - 25, to_y(tick) + 4, f"{tick:.0%}")
    for tick in 0, *(limit * 10**power for power in range(int(math.log10(max_rate / limit)) + 1)):
        yield _draw_line(to_x(tick), TOP, to_x(tick), BOTTOM, "limit" if tick == limit else "")
        yield _draw_text(
            to_x(tick), BOTTOM + 18, f"limit: {tick:g}" if tick == limit else f"{tick:g}"
        )
    thresholds_by_position: dict[tuple[float, float], list[float]] = {}
    for threshold, rate, recall in points:
        x, y = round(to_x(rate.value), 1), round(to_y(recall.value), 1)
        thresholds_by_position.setdefault((x, y), []).append(threshold)
        yield _draw_line(to_x(rate.low), y, to_x(rate.high), y, "interval")
        yield _draw_line(x, to_y(recall.low), x, to_y(recall.high), "interval")
    yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in thresholds_by_position)}"/>'
    label_positions: list[tuple[float, float]] = []
    markers = sorted(
        thresholds_by_position.items(), key=lambda item: camera.threshold not in item[1]
    )
    for (x, y), thresholds in markers:
        style = 'r="6" class="recommended"' if camera.threshold in thresholds else 'r="3"'
        yield f'<circle cx="{x}" cy="{y}" {style}/>'
        if any(
            abs(x - other_x) < 56 and abs(y - other_y) < 12 for other_x, other_y in label_positions
        ):
            continue  # The label would overlap an earlier one.
        label_positions.append((x, y))
        label = "-".join(f"{value:g}" for value in sorted({thresholds[0], thresholds[-1]}))
        yield _draw_text(x + 8 + 3 * len(label), y - 6, label)


def _draw_line(x1: float, y1: float, x2: float, y2: float, css_class: str = "") -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" class="{css_class}"/>'


def _draw_text(x: float, y: float, text: str, css_class: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{css_class}">{escape(text)}</text>'
