"""``zonodl locate``: from measured pressures to a ranking of junctions."""

import json
from pathlib import Path

import click

from ._options import INPUT_FILE


@click.command(context_settings={"show_default": True})
@click.argument("model", type=INPUT_FILE)
@click.argument("readings", type=INPUT_FILE)
@click.option(
    "--units",
    type=click.Choice(["m", "ft", "psi", "kPa", "bar"]),
    default="m",
    help="The unit of the pressures.",
)
@click.option("--top", type=click.IntRange(1), default=10, help="How many junctions to list at most.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole verdict as JSON.")
def locate(model: Path, readings: Path, units: str, top: int, as_json: bool) -> None:
    """Rank the junctions as the site of a leak, from a MODEL and a CSV file of READINGS.

    The first row of READINGS names the sensors, and each further row is one snapshot of their
    pressures. A model of several times also needs a column named "hour".
    """
    from zonodl.water import LeakModel

    trained = LeakModel.load(model)
    verdict = trained.locate_file(readings, units=units)
    ranking = list(zip(verdict.faults.tolist(), verdict.probabilities.tolist(), strict=True))
    if as_json:
        found = {
            "detected": verdict.detected,
            "p_value": verdict.p_value,
            "candidates": verdict.candidates.tolist(),
            "if_smaller": verdict.if_smaller.tolist(),
            "if_larger": verdict.if_larger.tolist(),
            "too_large": verdict.too_large,
        }
        entries = [{"junction": name, "probability": probability} for name, probability in ranking]
        click.echo(json.dumps({**found, "ranking": entries}, indent=2))
        return
    chance = "p < 1e-6" if verdict.p_value < 1e-6 else f"p = {verdict.p_value:.2g}"
    if verdict.detected:
        click.echo(f"Leak detected ({chance}).")
    else:
        click.echo(f"No leak detected ({chance}). The ranking holds only if there is one.")
    if verdict.too_large:
        click.echo("It is larger than any trained on: go by the candidate set, not by the probabilities.")
    others = {"smaller": verdict.if_smaller.tolist(), "larger": verdict.if_larger.tolist()}
    marks = dict.fromkeys(verdict.candidates.tolist(), " *")
    marks |= {name: f" * if {size}" for size, names in others.items() for name in names}
    members = set(marks)
    shown = [(name, share) for name, share in ranking if name in members or share >= 5e-4][:top]
    width = max(len("Junction"), *(len(name) for name, _ in shown))
    click.echo(f"\nRank  {'Junction':<{width}}  Probability")
    for rank, (name, probability) in enumerate(shown, 1):
        click.echo(f"{rank:>4}  {name:<{width}}  {probability:>11.1%}{marks.get(name, '')}")
    hidden = len(members - {name for name, _ in shown})
    rest = f", of which a larger --top lists {hidden} more" if hidden else ""
    junctions = f"{len(members)} junction{'s' * (len(members) > 1)}"
    click.echo(f"\n* The {trained.locators[0].coverage:.0%} candidate set: {junctions}{rest}.")
    if added := [f"a {size} one adds {len(names)}" for size, names in others.items() if names]:
        click.echo(
            f"The probabilities are for a leak of the sizes trained on; {' and '.join(added)} to the set."
        )
