"""Procedural images for the generated clips: fish, a reef and kelp.

BGRA images have premultiplied alpha.
"""

import colorsys
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import Floats
from updatenet.data.images import Frame

type Color = tuple[float, float, float]
type Plane = NDArray[np.float32]

FISH_SIDE = 96
_ROWS, _COLUMNS = np.mgrid[:FISH_SIDE, :FISH_SIDE].astype(np.float32)


@dataclass(frozen=True)
class FishShape:
    """The layers that do not depend on the skin. The fish faces right."""

    opacity: Frame  # (FISH_SIDE, FISH_SIDE)
    fins: Plane  # (FISH_SIDE, FISH_SIDE); 1 on the fins, which have the pattern's color
    shading: Frame  # (FISH_SIDE, FISH_SIDE, 3); multiplies the skin, with 255 as 1
    highlights: Frame  # (FISH_SIDE, FISH_SIDE, 3); added to the shaded skin

    @classmethod
    def create_random(cls, rng: np.random.Generator) -> "FishShape":
        radius, fin, tail = rng.uniform(22, 28), rng.uniform(34, 42), rng.uniform(16, 24)
        body, fins = np.zeros((2, FISH_SIDE, FISH_SIDE), np.uint8)
        position = np.linspace(0, 1, 30)
        profile = radius * np.sin(np.pi * position**1.25) ** 0.7
        for side in (-1, 1):
            _fill_polygon(body, np.stack([20 + 73 * position, 48 + side * profile], 1), 255)
            tail_fin = [(30, 0), (14, 0.7 * tail), (3, tail), (7, 0.4 * tail), (10, 0)]
            long_fin = [(74, 0), (68, radius), (50, fin - 3), (30, fin), (33, radius), (30, 0)]
            for outline in (tail_fin, long_fin):
                _fill_polygon(fins, np.multiply(outline, (1, side)) + np.array([0, 48]), 255)
        cv2.dilate(body, np.ones((2, 2), np.uint8), body)
        on_fins = np.asarray(1 - body.astype(np.float32) / 255, np.float32)
        rays = 0.8 + 0.2 * np.sin(46 * np.arctan2(_ROWS - 48, 70 - _COLUMNS))
        curvature = 0.45 + 0.55 * cv2.GaussianBlur(1 - on_fins, (0, 0), 4)
        gray = (255 * (on_fins * rays + (1 - on_fins) * curvature)).astype(np.uint8)
        cv2.ellipse(gray, (80, 48), (12, 17), 0, 125, 235, (130,), 1, cv2.LINE_AA)  # the gill
        _fill_polygon(gray, np.array([(66, 53), (52, 53), (55, 62)]), 150)  # the pectoral fin
        cv2.circle(gray, (79, 43), 5, (0,), -1, cv2.LINE_AA)  # the eye
        gloss = 60 * np.exp(-(((_COLUMNS - 60) / 18) ** 2) - ((_ROWS - 38) / 7) ** 2)
        highlights = gloss.astype(np.uint8)
        cv2.circle(highlights, (79, 43), 4, (235,), 1, cv2.LINE_AA)
        return cls(
            np.maximum(body, fins), on_fins, np.dstack([gray] * 3), np.dstack([highlights] * 3)
        )

    def render(self, pattern: Plane, hue: float, pattern_hue: float) -> Frame:
        """Return the BGRA sprite, in `pattern_hue` where `pattern` is positive, else in `hue`."""
        weights = np.maximum((3 * pattern + 0.5).clip(0, 1), self.fins)
        colors = np.linspace(convert_hsv(hue, 0.7, 1), convert_hsv(pattern_hue, 0.9, 0.7), 256)
        skin = cv2.applyColorMap((255 * weights).astype(np.uint8), colors.astype(np.uint8)[:, None])
        shaded = cv2.add(cv2.multiply(skin, self.shading, scale=1 / 255), self.highlights)
        return np.asarray(
            cv2.cvtColor(np.dstack([shaded, self.opacity]), cv2.COLOR_RGBA2mRGBA), np.uint8
        )


def convert_hsv(hue: float, saturation: float, value: float) -> Color:
    """Return the BGR color, in [0, 255]. `hue` is in turns, and the others are in [0, 1]."""
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return 255 * blue, 255 * green, 255 * red


def generate_pattern(rng: np.random.Generator) -> Plane:
    """Return a (FISH_SIDE, FISH_SIDE) field that is positive on wavy stripes or on spots."""
    angle, frequency = rng.uniform(0, np.pi), 2 * np.pi / rng.uniform(16, 28)
    along = frequency * (_COLUMNS * np.cos(angle) + _ROWS * np.sin(angle)) + rng.uniform(0, 7)
    across = frequency * (_ROWS * np.cos(angle) - _COLUMNS * np.sin(angle)) + rng.uniform(0, 7)
    stripes, spots = np.sin(along + 0.5 * np.sin(across / 2)), np.sin(along) + np.sin(across) - 0.4
    return np.asarray((stripes if rng.random() < 0.6 else spots) - 0.2, np.float32)


def generate_reef(rng: np.random.Generator, width: int, height: int) -> Frame:
    """Return a BGR background: water with light rays, then rocks and corals on sand."""
    hue = rng.uniform(0.5, 0.58)
    water = np.linspace(convert_hsv(hue, 0.5, 0.85), convert_hsv(hue + 0.04, 0.85, 0.45), height)
    slanted = np.arange(width) + 0.3 * np.arange(height)[:, None]
    rays = np.sin(2 * np.pi * slanted[..., None] * rng.integers(4, 24, 3) / width).mean(axis=2)
    haze = (water[:, None] * (1 + 0.12 * rays[..., None])).clip(0, 255).astype(np.uint8)
    image = haze.copy()
    for ground in (0.62, 0.78, 0.94):  # from far to near, as fractions of the height
        image = np.asarray(cv2.addWeighted(image, 0.55, haze, 0.45, 0), np.uint8)
        columns = np.linspace(0, width, 60)
        ridge = height * ground + 9 * np.sin(6 * np.pi * columns / width + rng.uniform(0, 7))
        outline = np.stack([[0, *columns, width], [height, *ridge, height]], 1)
        _fill_polygon(image, outline, convert_hsv(0.12, 0.35, 0.7))
        for x in rng.uniform(30, width - 30, width // 28):
            base = np.array([x, np.interp(x, columns, ridge) + rng.uniform(2, 16)])
            if rng.random() < 0.5:
                _draw_rock(image, rng, base)
            else:
                color = convert_hsv(rng.uniform(-0.25, 0.15), 0.5, rng.uniform(0.6, 0.9))
                _draw_coral(image, rng, base, 0, rng.uniform(10, 19), color)
    for x, y in rng.integers((0, 0), (width, height), (width // 20, 2)).tolist():  # bubbles
        cv2.circle(image, (x, y), int(rng.integers(1, 4)), (235, 220, 190), 1, cv2.LINE_AA)
    return image


def generate_kelp(rng: np.random.Generator, width: int, height: int, stalk_count: int) -> Frame:
    """Return a BGRA foreground with `stalk_count` evenly spaced stalks."""
    image = np.zeros((height, width, 4), np.uint8)
    rows = np.arange(height + 20, 0, -20)
    for center in (np.arange(stalk_count) + 0.5) * width / stalk_count:
        sway = 8 * np.sin(rows / 35 + rng.uniform(0, 7)) + rng.uniform(-10, 10)
        stalk = np.stack([center + sway, rows], 1)
        cv2.polylines(image, [stalk.astype(np.int32)], False, (25, 70, 40, 255), 2, cv2.LINE_AA)
        for index, joint in enumerate(stalk):
            angle, length = (-1) ** index * rng.uniform(0.25, 0.6), rng.uniform(11, 15)
            middle = _round_point(joint + length * _compute_direction(angle))
            color = convert_hsv(rng.uniform(0.2, 0.33), 0.75, rng.uniform(0.35, 0.6))
            leaf = middle, (4, round(length)), np.degrees(angle)
            cv2.ellipse(image, *leaf, 0, 360, (*color, 255), -1, cv2.LINE_AA)
            cv2.line(image, _round_point(joint), middle, (25, 70, 40, 255), 1, cv2.LINE_AA)
    return image


def _draw_rock(image: Frame, rng: np.random.Generator, center: Floats) -> None:
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    vertices = np.stack([np.cos(angles), 0.65 * np.sin(angles)], 1) * rng.uniform(0.75, 1, (8, 1))
    radius, value = rng.uniform(8, 22), rng.uniform(0.3, 0.45)
    _fill_polygon(image, center + radius * vertices, convert_hsv(0.6, 0.2, value))
    lit_face = center + radius * (0.7 * vertices - 0.13)
    _fill_polygon(image, lit_face, convert_hsv(0.6, 0.15, value + 0.13))


def _draw_coral(
    image: Frame, rng: np.random.Generator, base: Floats, angle: float, length: float, color: Color
) -> None:
    tip = base + length * _compute_direction(angle)
    cv2.line(image, _round_point(base), _round_point(tip), color, round(length / 4), cv2.LINE_AA)
    if length > 7:
        for side in (-1, 1):
            _draw_coral(image, rng, tip, angle + side * rng.uniform(0.2, 0.7), 0.72 * length, color)


def _compute_direction(angle: float) -> Floats:
    """Return the unit vector `angle` radians clockwise from the image's up direction."""
    return np.array([np.sin(angle), -np.cos(angle)])


def _round_point(point: Floats) -> tuple[int, int]:
    return round(point[0]), round(point[1])


def _fill_polygon(image: Frame, vertices: Floats, color: Color | float) -> None:
    cv2.fillPoly(image, [(16 * vertices).round().astype(np.int32)], color, cv2.LINE_AA, shift=4)
