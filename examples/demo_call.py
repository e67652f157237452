"""Place a call through a real Asterisk to `verifier aeap`, and print each turn's verdict.

Run it with `make demo-call`, which unpacks Asterisk and puts the tests' harness on the path.
"""

import numpy as np

from support.asterisk import ENGINE_URL, Asterisk
from support.bridge_harness import DaemonProcess
from support.environment import read_example_audio
from support.pbx import run_hook

TURNS = (
    ("yes", "builtin:boolean"),
    ("seven", "builtin:boolean"),
    ("seven", "builtin:digits"),
    ("noise", "builtin:boolean"),
)
FIELDS = ("decision", "confidence", "reason", "interpretation")
SILENCE = np.zeros(8000, np.int16)
TIMEOUT_SECONDS = 6

with (
    DaemonProcess() as daemon,
    run_hook("aeap", "--gateway", daemon.address, "--jobs", 1) as url,
    Asterisk({ENGINE_URL: url}) as asterisk,
    asterisk.originate_call("ulaw") as (caller, ivr),
):
    prompt = asterisk.write_sound(SILENCE)
    for name, grammar in TURNS:
        ivr.start_subroutine("verifier-ask", prompt, grammar, "", TIMEOUT_SECONDS)
        caller.start_playback(asterisk.write_sound(SILENCE, read_example_audio(name), SILENCE))
        text, *values = ivr.get_values("SPEECH_TEXT(0)", *(f"SPEECH_ENGINE({f})" for f in FIELDS))
        print(f"{name + '.wav':11}{grammar:25}{text!r:22}", *values)
        caller.wait()
