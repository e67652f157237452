import html
import json
import re
import subprocess

import numpy as np
import pytest
import soundfile

from support.calls import build_call_corpus, read_json_rows, run_cli_json, write_json_rows
from support.environment import EXAMPLE_AUDIO_DIRECTORY, require_programs, run_cli

MARKUP = "<img src=x onerror=alert(1)></table>{{7*7}}$\\x$"
# The report has no script, so a wrapper page inspects its DOM.
PROBE_PAGE = """<iframe src="report.html" width=380></iframe><pre></pre><script>
onload = async () => {
  const page = frames[0].document, all = name => [...page.querySelectorAll(name)];
  const seconds = audio => audio.readyState ? audio.duration : new Promise(resolve => {
    audio.onloadedmetadata = audio.onerror = () => resolve(audio.duration);
  });
  document.querySelector("pre").textContent = JSON.stringify({
    images: Object.fromEntries(all("img").map(image => [image.id, image.naturalWidth])),
    seconds: await Promise.all(all("audio").map(seconds)),
    links: all("[src], [href]").map(node => (node.src || node.href).slice(0, 5)),
    scripts: all("script").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    eer: page.getElementById("eer").textContent,
    cues: all("#cues code").map(node => node.textContent),
    accepted: all("#accepted tr").slice(1).map(row => [...row.cells].map(node => node.textContent)),
  });
};
</script>"""


def inspect_in_chromium(directory):
    require_programs("chromium")
    (directory / "probe.html").write_text(PROBE_PAGE)
    command = [
        *("chromium", "--headless", "--no-sandbox", "--allow-file-access-from-files"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={directory / 'profile'}", "--virtual-time-budget=60000", "--dump-dom"),
        (directory / "probe.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))


@pytest.mark.slow
def test_report_is_self_contained_and_escapes_markup(tmp_path):
    rows = read_json_rows(build_call_corpus().manifest)
    for row in rows:
        row |= {"id": row["id"] + MARKUP, "context": row["context"] + MARKUP}
    for row in [row for row in rows if row["outcome"] == "correct"][::3]:
        row |= {"outcome": "wrong", "text": MARKUP}
    manifest = write_json_rows(tmp_path / "m.jsonl", rows)
    [metrics] = run_cli_json("eval", manifest, "--report", tmp_path / "report.html", "--audio")
    page = inspect_in_chromium(tmp_path)
    assert len(page["images"]) == 5 and min(page["images"].values()) > 300
    assert set(page["links"]) == {"data:"} and page["scripts"] == page["overflow"] == 0
    assert page["eer"] == f"{metrics['eer']['value']:.1%}" and "snr" in page["cues"]
    verdicts = run_cli_json("check", "--manifest", manifest)
    incorrect = [v for v, row in zip(verdicts, rows, strict=True) if row["outcome"] != "correct"]
    accepted = [verdict for verdict in incorrect if verdict["decision"] == "accept"]
    worst = sorted(accepted, key=lambda verdict: -verdict["score"])[:10]
    assert [cells[0] for cells in page["accepted"]] == [verdict["id"] for verdict in worst]
    assert MARKUP in [cells[1] for cells in page["accepted"]]
    paths = {row["id"]: row["audio_filepath"] for row in rows}
    lengths = [soundfile.info(paths[verdict["id"]]).duration for verdict in worst]
    assert np.allclose(page["seconds"][:10], lengths, atol=0.01)


def test_report_handles_degenerate_rows_and_omits_audio_by_default(tmp_path):
    path = str(EXAMPLE_AUDIO_DIRECTORY / "yes.wav")
    yes = {"audio_filepath": path, "hypothesis": "yes", "outcome": "correct"}
    rows = [yes, yes | {"duration": 0}, yes | {"duration": 0.001}, yes | {"hypothesis": "水"}]
    manifest = write_json_rows(tmp_path / "m.jsonl", rows)
    process = run_cli("eval", manifest, "--report", tmp_path / "r.html")
    assert (process.returncode, process.stderr) == (0, "")
    assert "4 trials from 1 speaker" in process.stdout and "Equal error" not in process.stdout
    page = (tmp_path / "r.html").read_text()
    assert "empty_audio" in page and "data:audio" not in page
