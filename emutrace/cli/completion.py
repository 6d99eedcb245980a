"""emutrace completion"""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

SHELLS = {each.name: each for each in (BashComplete, ZshComplete, FishComplete)}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes emutrace's commands in a shell.

    For bash, put `eval "$(emutrace completion bash)"` in ~/.bashrc.
    """
    emutrace = context.find_root().command
    click.echo(SHELLS[shell](emutrace, {}, "emutrace", "_EMUTRACE_COMPLETE").source())
