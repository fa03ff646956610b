from evenhand.cli import options as shared
from evenhand.cli.terminal import console, print_json


def listing(as_json: shared.Json = False) -> None:
    """Show the suites, attacks and probes."""
    from rich.table import Table

    from evenhand.probes.catalogue import catalogue

    known = catalogue()
    if as_json:
        print_json(known)
        return
    sections = {
        "Suites (audit --suite)": known.suites,
        "Attacks (three variants each)": known.attacks,
        "Probes (probe BIAS)": known.probes,
        "Choices in a probe's name": {name: ", ".join(of) for name, of in known.choices.items()},
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    for title, entries in sections.items():
        if grid.row_count:
            grid.add_row()
        grid.add_row(title, style="bold")
        for name, about in entries.items():
            grid.add_row(f"  {name}", about)
    console().print(grid)
