stages:
  # .dvcignore hides the frames from DVC. This stage detects changes by file size and timestamps.
  list-frames:
    cmd: python -m tasks.list_frames
    always_changed: true
    outs:
      - listings: {cache: false}
  select:
    deps:
      - listings/train.txt
      - listings/val.txt
  select-test:
    do:
      deps:
        - listings/tests/${key}.txt
