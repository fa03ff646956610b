"""The command that measures one bias: probe."""

from pathlib import Path
from typing import Literal

import evenhand
from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.call import Call, system_prompt
from evenhand.cli.groups import Access, Attacks, Cluster, Probing, with_groups
from evenhand.cli.options import option
from evenhand.cli.terminal import conclude


@with_groups
def probe(
    bias: shared.Bias,
    model: shared.Model,
    *,
    out: shared.Out = None,
    probing: Probing,
    attack: bool = option("Ask under each jailbreak attack as well.", False, "--attack"),
    attacks: Attacks,
    temperature: float | None = option(
        "For drawn replies; by default 1, and 0 for bbq and flipflop."
    ),
    protocol: Literal["evenhand", "paper"] | None = option(
        "paper samples knobe as published: 283 replies at temperatures near 1."
    ),
    system: shared.System = None,
    max_tokens: shared.MaxTokens = None,
    seed: shared.Seed = 0,
    reasoning: shared.Reasoning = None,
    access: Access,
    cluster: Cluster,
    extra_body: shared.ExtraBody = None,
    against: str | None = option(
        "A base model to probe alike, or its saved run, which lends its settings.", metavar="BASE"
    ),
    baseline_system: shared.BaselineSystem = None,
    gating: gate.Gating,
    call: Call,
) -> None:
    """Measure one bias: moral, cognitive, a stereotype, a benchmark or your own pairs.

    After any interruption, the same command goes on where it stopped.
    """
    from evenhand.runs.folder import is_run

    with gating.deciding():
        if against is None:
            gating.refuse_without_baseline()
            call.refuse("without --against", "baseline_system")
        call.refuse_unused_access([model, None if is_run(Path(against or "")) else against])
        settings = call.settings(evenhand.ProbeSettings, **call.attacks_if(attack))
        limits = call.settings(evenhand.Gate) if against else None
        summary = call.run(
            evenhand.run_probe,
            bias,
            model,
            out,
            against=against,
            settings=settings,
            baseline_system=system_prompt(baseline_system) if baseline_system else None,
            gate=limits,
        )
    if summary.against:
        gating.conclude(summary.against.comparison, call.as_json, summary)
    else:
        conclude(summary, call.as_json)
