"""emutrace header"""

from importlib.resources import files

import click


@click.command()
def command() -> None:
    """Print emutrace.h, by which C adds its own events."""
    click.echo((files("emutrace") / "include" / "emutrace.h").read_text(), nl=False)
