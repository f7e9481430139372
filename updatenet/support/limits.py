"""Input that exceeds these limits is rejected."""

MAX_FRAME_SIDE = 8192
MAX_BATCH_SIZE = 1024
MAX_STAGES = 20
MAX_SCHEDULES = 64
MAX_ZIP_MEMBER_BYTES = 2 << 30
