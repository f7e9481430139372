"""Seeded demo clips: a fish changes its colors and pattern, in a school that swims behind kelp.

In each cycle the target first changes its appearance. Then the distractors, which resemble its
initial appearance, come close, and a stalk of kelp partly occludes it.
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from updatenet.data import sprites
from updatenet.data.boxes import Floats, format_box
from updatenet.data.images import Frame
from updatenet.data.sprites import FISH_SIDE, FishShape
from updatenet.data.video_writer import open_video_writer
from updatenet.support.files import write_text
from updatenet.support.progress import show_progress

FRAME_SIZE = (320, 240)
LAYER_WIDTH = 640  # of the reef and the kelp, which scroll and repeat
KELP_STALK_COUNT, KELP_PARALLAX = 3, 2.5  # the second is relative to the reef's speed
CYCLE_FRAMES = 80
CHANGE_FRAMES = 32  # at the start of a cycle, in which the target's appearance changes
PATTERN_COUNT = 4  # the target has the next one in each cycle
# In turns: the skin's hue alternates between +-SKIN_HUE, and the pattern's advances in each cycle.
SKIN_HUE, PATTERN_HUE_STEP = 0.2, 0.2
DISTRACTOR_COUNT = 3
DISTRACTOR_DISTANCES = {0: 110, 32: 110, 50: 62, 68: 62}  # in pixels, by the frame of the cycle
DISTRACTOR_HUE_DEVIATION = 0.07  # in turns, from the target's initial hues
DISTRACTOR_CONTRAST = 0.77  # they are farther from the camera than the target is


def generate_clips(output_directory: Path, clips: int, frames: int, seed: int) -> None:
    """Write `clips` sequences of `frames` frames each, as `demo-SEED-INDEX/` directories."""
    with show_progress("generate", clips) as advance:
        for clip_index in range(clips):
            clip, lines = output_directory / f"demo-{seed}-{clip_index:03d}", []
            with open_video_writer(clip / "video.mp4", FRAME_SIZE, 30) as write_frame:
                for frame, box in _render_frames(np.random.default_rng([seed, clip_index]), frames):
                    write_frame(frame)
                    lines.append(format_box(box) + "\n")
            write_text(clip / "groundtruth.txt", "".join(lines))
            advance(1)


def _generate_smooth_signal(rng: np.random.Generator, frames: int, period: float) -> Floats:
    """Return (frames,) values in [-1, 1] that oscillate about every `period` frames."""
    speeds = 2 * np.pi / (period * rng.uniform(0.6, 1.6, 2))
    return np.sin(np.arange(frames)[:, None] * speeds + rng.uniform(0, 7, 2)).mean(axis=1)


def _generate_appearances(
    rng: np.random.Generator, frames: int
) -> tuple[Iterator[Frame], list[Frame]]:
    """Return the target's BGRA sprite on each frame, and each distractor's constant sprite."""
    shape = FishShape.create_random(rng)
    patterns = [sprites.generate_pattern(rng) for _ in range(PATTERN_COUNT)]
    amplitude = rng.choice([-SKIN_HUE, SKIN_HUE]) * rng.uniform(0.8, 1)
    pattern_hue = rng.random()

    def render_target(index: int) -> Frame:
        cycle, age = divmod(index, CYCLE_FRAMES)
        weight = min(age / CHANGE_FRAMES, 1)
        previous, following = (patterns[(cycle + step) % PATTERN_COUNT] for step in (0, 1))
        return shape.render(
            previous + weight * (following - previous),
            amplitude * (-1) ** cycle * (1 - 2 * weight),
            pattern_hue + PATTERN_HUE_STEP * (cycle + weight),
        )

    hues = rng.normal([amplitude, pattern_hue], DISTRACTOR_HUE_DEVIATION, (DISTRACTOR_COUNT, 2))
    return map(render_target, range(frames)), [shape.render(patterns[0], *pair) for pair in hues]


def _generate_poses(rng: np.random.Generator, centers: Floats, scale: float) -> Floats:
    """Return (frames, 2, 3) affine maps from a sprite to the frame, along (frames, 2) `centers`."""
    frames = len(centers)
    heights = scale * np.exp(0.2 * _generate_smooth_signal(rng, frames, 160))
    widths = 0.9 * heights * np.exp(0.4 * _generate_smooth_signal(rng, frames, 90))  # by yaw
    pitch = 0.5 * _generate_smooth_signal(rng, frames, 110)
    cosine, sine = np.cos(pitch), np.sin(pitch)
    linear = np.array([[widths * cosine, -heights * sine], [widths * sine, heights * cosine]])
    shift = centers.T - linear.sum(axis=1) * FISH_SIDE / 2
    return np.moveaxis(np.concatenate([linear, shift[:, None]], axis=1), 2, 0)


def _generate_distractor_poses(
    rng: np.random.Generator, target_centers: Floats, target_scale: float
) -> Iterator[Floats]:
    """Yield each distractor's poses. They surround the target at about equal angles."""
    frames = len(target_centers)
    keyframes, key_distances = np.array(list(DISTRACTOR_DISTANCES.items())).T
    mean_distances = np.interp(np.arange(frames), keyframes, key_distances, period=CYCLE_FRAMES)
    for turns in rng.random() + np.arange(DISTRACTOR_COUNT) / DISTRACTOR_COUNT:
        angles = 2 * np.pi * turns + 0.8 * _generate_smooth_signal(rng, frames, 140)
        distances = mean_distances * (1 + 0.12 * _generate_smooth_signal(rng, frames, 70))
        offsets = (distances * np.array([np.cos(angles), np.sin(angles)])).T
        yield _generate_poses(rng, target_centers + offsets, target_scale * rng.uniform(0.8, 0.95))


def _draw_sprite(scene: Frame, sprite: Frame, pose: Floats) -> Floats:
    """Draw the BGRA `sprite` onto `scene` in place, and return its (x, y, w, h) box there."""
    corners = pose @ [[0, 0, FISH_SIDE, FISH_SIDE], [0, FISH_SIDE, 0, FISH_SIDE], [1, 1, 1, 1]]
    bounds = np.clip([corners.min(axis=1), corners.max(axis=1)], 0, FRAME_SIZE).astype(int)
    (left, top), (right, bottom) = bounds
    if left == right or top == bottom:
        return np.full(4, np.nan)
    local_pose = pose - [[0, 0, left], [0, 0, top]]
    layer = np.asarray(cv2.warpAffine(sprite, local_pose, (right - left, bottom - top)), np.uint8)
    _composite_layer(scene[top:bottom, left:right], layer)
    x, y, width, height = cv2.boundingRect(layer[..., 3] // 128)
    return np.array([left + x, top + y, width, height], float)


def _composite_layer(scene: Frame, layer: Frame) -> None:
    """Draw the BGRA `layer` over the BGR `scene` in place."""
    transparency = cv2.cvtColor(255 - layer[..., 3], cv2.COLOR_GRAY2BGR)
    behind = cv2.multiply(scene, transparency, scale=1 / 255)
    scene[:] = cv2.add(behind, cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR))


def _crop_layer(layer: Frame, offset: float) -> Frame:
    """Return a copy of one frame's width of `layer`, from the column `offset`, wrapping around."""
    return np.roll(layer, -round(offset), axis=1)[:, : FRAME_SIZE[0]].copy()


def _render_frames(rng: np.random.Generator, frames: int) -> Iterator[tuple[Frame, Floats]]:
    """Yield each frame and the target's box, which includes any occluded part."""
    width, height = FRAME_SIZE
    reef = sprites.generate_reef(rng, LAYER_WIDTH, height)
    kelp = sprites.generate_kelp(rng, LAYER_WIDTH, height, KELP_STALK_COUNT)
    target_sprites, distractor_sprites = _generate_appearances(rng, frames)
    path = np.stack([_generate_smooth_signal(rng, frames, 130) for _ in range(2)], axis=1)
    centers, scale = np.multiply(FRAME_SIZE, 0.5 + 0.16 * path), rng.uniform(0.56, 0.68)
    target_poses = _generate_poses(rng, centers, scale)
    distractor_poses = list(_generate_distractor_poses(rng, centers, scale))
    brightness = np.exp(0.2 * _generate_smooth_signal(rng, frames, 110))
    speed, is_mirrored = rng.uniform(1.1, 1.3), rng.random() < 0.5
    # Every clip starts with its target in full view, just past the first stalk.
    kelp_offset = -centers[0, 0] - 0.2 * LAYER_WIDTH / KELP_STALK_COUNT
    for index, target_sprite in enumerate(target_sprites):
        background = _crop_layer(reef, speed * index)
        scene = background.copy()
        for sprite, poses in zip(distractor_sprites, distractor_poses, strict=True):
            _draw_sprite(scene, sprite, poses[index])
        cv2.addWeighted(scene, DISTRACTOR_CONTRAST, background, 1 - DISTRACTOR_CONTRAST, 0, scene)
        box = _draw_sprite(scene, target_sprite, target_poses[index])
        _composite_layer(scene, _crop_layer(kelp, kelp_offset + KELP_PARALLAX * speed * index))
        if is_mirrored:
            cv2.flip(scene, 1, scene)
            box[0] = width - box[0] - box[2]
        yield np.asarray(cv2.convertScaleAbs(scene, alpha=brightness[index]), np.uint8), box
