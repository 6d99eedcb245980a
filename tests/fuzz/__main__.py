import sys
from pathlib import Path

import click

from tests.fuzz import TARGETS
from tests.fuzz.campaign import Campaign
from tests.support import CHECKOUT


@click.command()
@click.option("--seconds", default=600, show_default=True, help="For all targets together.")
@click.option("--again", type=click.Path(exists=True, path_type=Path), help="Run one finding.")
@click.argument("targets", nargs=-1, type=click.Choice(TARGETS))
def main(seconds, again, targets):
    """Fuzz some readers, or all, on one core. Corpora and findings stay in build/fuzz."""
    campaign, targets = Campaign(CHECKOUT / "build/fuzz"), targets or TARGETS
    if again:
        sys.exit(campaign.repeat(again))
    has_findings = False
    for name in targets:
        inputs, findings = campaign.run(name, seconds=max(seconds // len(targets), 1))
        click.echo(f"{name}: {inputs:,} inputs, {len(findings)} findings")
        for each in findings:
            click.echo(f"  {each}: {each.with_suffix('.txt').read_text().splitlines()[0]}")
        has_findings |= bool(findings)
    sys.exit(has_findings)


main()
