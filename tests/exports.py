"""Writing one scene as annotation tools export it."""

import json

import numpy as np

from tests.helpers import write_frames
from updatenet.data.video_writer import open_video_writer

SIZE = (96, 72)


def create_objects(frame_count=12):
    """Return each label's (N, 4) boxes. The person is absent on frames 4 to 6."""
    steps = np.arange(frame_count)[:, None]
    person = np.array([70.0, 44, 12, 18]) + steps * [-1, 0, 0, 0]
    person[4:7] = np.nan
    return {"car": np.array([6.0, 8, 20, 14]) + steps * [1, 0, 0, 0], "person": person}


def draw_frames(objects, seed=0):
    rng = np.random.default_rng(seed)
    background = rng.integers(60, 120, 3, np.uint8)
    frames = np.tile(background, (len(objects["car"]), *SIZE[::-1], 1))
    for boxes in objects.values():
        texture = rng.integers(0, 255, (8, 8, 3), np.uint8).repeat(4, 0).repeat(4, 1)
        for frame, box in zip(frames, boxes, strict=True):
            if np.isfinite(box).all():
                x, y, width, height = box.astype(int)
                frame[y : y + height, x : x + width] = texture[:height, :width]
    return frames


def write_video(path, frames, rate=24):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_video_writer(path, SIZE, rate) as write_frame:
        for frame in frames:
            write_frame(frame)


def format_cvat_task(size, name="scene", start=0, step=1, identifier=1, subset="default"):
    return (
        f"<task><id>{identifier}</id><name>{name}</name><size>{size}</size>"
        f"<subset>{subset}</subset><start_frame>{start}</start_frame>"
        f"<frame_filter>{f'step={step}' if step > 1 else ''}</frame_filter>"
        f"<original_size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></original_size>"
        f"<source>{name}.mp4</source></task>"
    )


def format_cvat_tracks(objects, frame_numbers, offset=0, task_id=1):
    lines = []
    for identifier, (label, boxes) in enumerate(objects.items()):
        lines.append(f'<track id="{identifier}" label="{label}" task_id="{task_id}">')
        was_visible = False
        for number in frame_numbers:
            x, y, width, height = np.nan_to_num(boxes[number])
            if width or was_visible:
                lines.append(
                    f'<box frame="{number + offset}" outside="{int(not width)}" occluded="0" '
                    f'xtl="{x}" ytl="{y}" xbr="{x + width}" ybr="{y + height}"/>'
                )
            was_visible = bool(width)
        lines.append("</track>")
    return "\n".join(lines)


def write_cvat_file(directory, meta, tracks):
    directory.mkdir(parents=True, exist_ok=True)
    text = f'<?xml version="1.0"?>\n<annotations>\n<meta>{meta}</meta>\n{tracks}\n</annotations>\n'
    (directory / "annotations.xml").write_text(text)
    return directory / "annotations.xml"


def write_cvat(directory, objects, seed=0, start=0, step=1, video=False):
    """Write a task's export, with its images or with the whole `video` beside it."""
    frames, numbers = draw_frames(objects, seed), range(start, len(objects["car"]), step)
    if video:
        write_video(directory / "scene.mp4", frames)
    for number in () if video else numbers:
        write_frames(directory / "images", [frames[number]], "frame_{:06d}.PNG", first=number)
    meta = format_cvat_task(len(numbers), start=start, step=step)
    return write_cvat_file(directory, meta, format_cvat_tracks(objects, numbers))


def write_mot(directory, objects, step=1, origin=0):
    """Write CVAT's export for `origin` 0, and MOTChallenge's for 1."""
    write_frames(directory / "img1", draw_frames(objects), "{:06d}.png")
    lines = [
        f"{index + 1},{identifier},{x + origin},{y + origin},{width},{height},1,{identifier},1.0\n"
        for identifier, boxes in enumerate(objects.values(), start=1)
        for index, (x, y, width, height) in enumerate(boxes)
        if width > 0 and index % step == 0
    ]
    (directory / "gt").mkdir()
    (directory / "gt/gt.txt").write_text("".join(lines))
    if origin:
        (directory / "seqinfo.ini").write_text(f"[Sequence]\nseqLength={len(objects['car'])}\n")
    else:
        (directory / "gt/labels.txt").write_text("\n".join(objects))
    return directory / "gt/gt.txt"


def create_label_studio_task(objects, rate=24):
    """Return a task with a keyframe at each end of each visible span."""
    results = []
    for label, boxes in objects.items():
        is_visible = np.pad(np.isfinite(boxes[:, 0]), 1)
        percentages = 100 * boxes / np.tile(SIZE, 2)
        keyframes = [
            dict(zip(("x", "y", "width", "height"), percentages[index], strict=True))
            | {
                "frame": index + 1,
                "time": (index + 1) / rate,
                "enabled": bool(is_visible[index + 2]),
            }
            for index in range(len(boxes))
            if is_visible[index + 1] and not is_visible[index : index + 3].all()
        ]
        value = {"framesCount": len(boxes), "sequence": keyframes, "labels": [label]}
        results.append({"type": "videorectangle", "value": value})
    data = {"video": "/data/upload/1/5e6f7a8b-my_scene.mp4"}
    return {"id": 7, "data": data, "annotations": [{"result": results}]}


def write_label_studio(directory, objects):
    write_video(directory / "videos/my scene.mp4", draw_frames(objects))
    (directory / "project.json").write_text(json.dumps([create_label_studio_task(objects)]))
    return directory / "project.json"
