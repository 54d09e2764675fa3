"""Where the roles run: on Ray, or inline in one process."""

import os

# Ray reads this when it is imported. Otherwise, under `uv run`, it uploads the whole working folder.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
