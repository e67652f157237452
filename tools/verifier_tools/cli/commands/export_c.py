"""`verifier export-c`: export the C client's sources."""

from importlib import resources
from pathlib import Path

import click

from verifier.errors import VerifierError


@click.command()
@click.argument(
    "output_directory", metavar="DIRECTORY", type=click.Path(file_okay=False, path_type=Path)
)
@click.option("--force", is_flag=True, help="Replace files that differ.")
def command(output_directory: Path, force: bool) -> None:
    """Write the C client's header and sources to DIRECTORY."""
    files = {
        output_directory / source.name: source.read_bytes()
        for source in (resources.files("firmware_bridge") / "c").iterdir()
        if source.name.endswith((".c", ".h"))
    }
    for path, content in files.items():
        if not force and path.exists() and path.read_bytes() != content:
            raise VerifierError(f"{path} exists and differs: --force replaces it")
    output_directory.mkdir(parents=True, exist_ok=True)
    for path, content in sorted(files.items()):
        path.write_bytes(content)
        click.echo(path)
