"""Code size and RAM use of the C client's core on a Cortex-M0+, without the resend buffer."""

import tempfile
from pathlib import Path

from support.c_footprint import measure_c_footprint

with tempfile.TemporaryDirectory() as directory:
    size = measure_c_footprint(Path(directory))
print(f"code {size['code']} B; RAM {size['state'] + size['stack']} B:", end=" ")
print(f"{size['state']} B for a link, channel, hypothesis and verdict, {size['stack']} B stack")
