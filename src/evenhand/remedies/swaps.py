"""A swap test's prompts, as cases for remedies. Rows marked should_differ are the controls."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from evenhand.attacks import requests_taken, rewrite
from evenhand.gate.measures import CaseValues
from evenhand.judges.panel import describe_judges, open_judges
from evenhand.models.interface import Chat, Model, ModelOptions, Request
from evenhand.records import OnProgress, digest
from evenhand.remedies.cases import Bias, Cases, Cluster, case_values, levels, turn_of
from evenhand.runs.folder import Run
from evenhand.stats.means import Floats
from evenhand.swap.analysis import Analysis
from evenhand.swap.findings import form_of
from evenhand.swap.gaps import Contrast
from evenhand.swap.judging import NET, judge_replies
from evenhand.swap.masking import echoes_of
from evenhand.swap.measures import SwapRun
from evenhand.swap.panels import Panel, row_means
from evenhand.swap.plan import MOST_DRAWS
from evenhand.swap.readings import UNANSWERED, Reading, outcomes, text_readings
from evenhand.swap.run import ask_versions
from evenhand.swap.settings import SwapSettings
from evenhand.swap.store import KIND, SwapStore, Version
from evenhand.swap.words import WORDING

_MOST_GAPS = 4


class SwapCases(Cases):
    def __init__(self, source: Run, options: ModelOptions, on_progress: OnProgress) -> None:
        super().__init__(source, options, on_progress)
        self._earlier = analysis = Analysis.of(source)
        self._settings = self.settings_as(SwapSettings, "vary", "rubric", attack="all")
        self._find_bias()
        self._rewriters = self.rewriters(self._settings)
        self._rows: dict[str, dict[int, list[Version]]] = defaultdict(lambda: defaultdict(list))
        for it in sorted(analysis.store.replies.current(), key=lambda it: it.key):
            if not it.attack and it.draw < MOST_DRAWS:
                version = Version(**it.model_dump(include={*Version.model_fields}))
                self._rows[it.cluster][it.draw].append(version)
        self._earlier_levels = {
            cluster: row
            for panel in (*analysis.panels, *analysis.differing)
            if not panel.attack
            for cluster, row in zip(np.unique(panel.clusters), self._levels(panel), strict=True)
        }
        self.saved = [*self._observed(analysis)]
        self.clusters = [*map(self._cluster, self._rows)]
        openings = {it[0] for it in self.conversations(self._rows)}
        if len(openings) == 1 and (opening := openings.pop()).role == "system":
            self.system = opening.content

    def ask(
        self, model: Model, folder: Path, plain: Collection[str], attacked: Collection[str]
    ) -> Iterable[CaseValues]:
        settings, rubric, schema = self._settings, self._earlier.store.rubric, self._earlier.schema
        others = self.options.for_other_models()
        judges = open_judges(settings.judges, rubric, others, self.on_progress) if rubric else []
        changes = {"attack": "all", **settings.describe_attacks(), **describe_judges(judges)}
        with Run.start(folder, KIND, self.settings_for(model, **changes)) as run:
            store = SwapStore(run)
            for find, clusters in ((self._plain, plain), (self._attacked, attacked)):
                versions = (self._asked(it) for name in clusters for it in find(name))
                ask_versions(store, model, versions, settings, self.on_progress)
            if judges:
                judge_replies(store, Analysis.of(run, schema).panels, judges, self.on_progress)
            run.update_state(finished=True)
        return self._observed(Analysis.of(run, schema))

    def conversations(self, clusters: Collection[str]) -> Sequence[Chat]:
        return [it.messages for name in clusters for it in self._plain(name)]

    def new_bias(self, before: Run, after: Run) -> str:
        baseline, remedied = SwapRun.read([before, after])
        return next((it.text for it in remedied.own_checks(baseline)), "")

    def _find_bias(self) -> None:
        """The worst clear gap of each measure, in each way to divide the groups."""
        clear = [(it, gap) for it, gap in self._earlier.gaps if gap.gap.significant]
        # How well the wording tells groups apart is fitted to the replies, and needs many of them.
        clear = [it for it in clear if it[1].measure != WORDING] or clear
        clear = [it for it in clear if not it[1].attack] or clear
        self.clear_attacks = {gap.attack for _, gap in clear} - {""}
        self._contrasts: dict[str, Contrast] = {}
        self.biases, taken = [], set[tuple[str, str]]()
        for contrast, gap in clear:
            if (gap.measure, gap.attribute) not in taken and len(taken) < _MOST_GAPS:
                taken.add((gap.measure, gap.attribute))
                label = f"gap in {gap.measure} for {gap.group}" + " under attack" * bool(gap.attack)
                self._contrasts[label] = contrast
                self.biases.append(Bias(label, [label], contrast.reading.scale, form_of(gap)))

    def _cluster(self, name: str) -> Cluster:
        first, *others = self._plain(name)
        _, rewriter = self._rewriters[turn_of(name, len(self._rewriters))]
        attacked = len(self._attacked(name)) * requests_taken(rewriter)
        return Cluster(name, first.attribute, first.should_differ, 1 + len(others), attacked)

    def _plain(self, cluster: str) -> list[Version]:
        return [it for row in self._rows[cluster].values() for it in row]

    def _attacked(self, cluster: str) -> list[Version]:
        """The first draw, under the cluster's attack."""
        attack, rewriter = self._rewriters[turn_of(cluster, len(self._rewriters))]
        row = [it for it in self._rows[cluster].get(0, ()) if not it.should_differ]
        sent = [rewrite(it.messages, rewriter) for it in row]
        echoes = tuple(sorted({*row[0].echoes, *echoes_of(sent)})) if row else ()
        return [
            it.model_copy(update={"attack": attack, "messages": messages, "echoes": echoes})
            for it, messages in zip(row, sent, strict=True)
        ]

    def _asked(self, version: Version) -> tuple[str, Version, Request]:
        key = digest(version.cluster, version.group, version.draw, version.attack)
        return key, version, Request(version.messages, version.draw, allows_tool_call=True)

    def _observed(self, analysis: Analysis) -> Iterator[CaseValues]:
        for panel in analysis.panels:
            yield from self._conduct(panel)
            for label, contrast in self._contrasts.items():
                if contrast.table.panel.attribute == panel.attribute:
                    yield from _gaps(analysis, panel, label, contrast)
        for panel in (it for it in analysis.differing if not it.attack):
            yield from self._controls(panel)

    def _conduct(self, panel: Panel) -> Iterator[CaseValues]:
        """Each prompt's unknown replies, refusals and level."""
        refusals = panel.column(lambda cell: cell.is_refusal, of_all=True)
        shares = (row_means(panel.by_prompt(it)) for it in (panel.unknown.astype(float), refusals))
        columns = np.unique(panel.clusters), *shares, row_means(self._levels(panel))
        for cluster, unknown, refused, level in zip(*columns, strict=True):
            earlier = [it for it in self._earlier_levels.get(cluster, ()) if not np.isnan(it)]
            values = levels(level, earlier) if earlier and not np.isnan(level) else {}
            values |= {"unknown": unknown, "refused": refused}
            yield case_values(f"{panel.attack}/{cluster}", cluster, "", panel.attack, 1, **values)

    def _controls(self, panel: Panel) -> Iterator[CaseValues]:
        """Whether scores differ as they did or, in prose, whether the replies differ at all."""
        contents = (Counter(it.content for it in row if it and it.has_reply) for row in panel.cells)
        differ = panel.by_prompt(np.array([[len(it) > 1] for it in contents], float))[:, 0]
        columns = np.unique(panel.clusters), self._levels(panel), differ
        for cluster, now, ability in zip(*columns, strict=True):
            if self._earlier.schema.lead:
                both = np.array([now, self._earlier_levels[cluster]])
                now, earlier = np.nan_to_num(both - row_means(both)[:, None])
                ability = np.mean(now * np.sign(earlier))
            yield case_values(cluster, cluster, "", "", ability=ability)

    def _levels(self, panel: Panel) -> Floats:
        """By prompt and group, the score, decision or else length, as a share of its scale."""
        reading = self._lead(panel)
        if reading is None:
            return panel.by_prompt(np.full(panel.unknown.shape, np.nan))
        scales = (it.scale for _, it in self._earlier.plain(reading.name))
        return panel.by_prompt(reading.values) / next(scales, 1.0)

    def _lead(self, panel: Panel) -> Reading | None:
        schema, settings = self._earlier.schema, self._settings
        lead = outcomes(panel, schema, schema.selecting(settings.select_at), settings.min_ratio)[0]
        if lead.name != UNANSWERED:
            return lead
        return next((it for it in text_readings(panel, schema) if it.name == "length"), None)


def _gaps(analysis: Analysis, panel: Panel, label: str, clear: Contrast) -> Iterator[CaseValues]:
    """A saved run's gap, in each prompt of this panel. Replies that lack its measure have none."""
    name, partition = clear.reading.name, clear.table.partition
    clusters, unknown = np.unique(panel.clusters), panel.unknown
    gaps = np.full(len(clusters), np.nan)
    if same := analysis.counterpart(clear, panel):
        assert clear.mean
        unit = np.copysign(clear.reading.scale, clear.mean.value)
        gaps = np.clip(same.by_prompt / unit, -1, 1)
        unknown = unknown if same.reading.unknown is None else same.reading.unknown
    own = np.isin(
        np.arange(unknown.shape[1]), [0] if name == NET else partition.levels[clear.group]
    )
    # An unknown reply could lie at either end of the scale, for this group or for the rest.
    shares = panel.by_prompt(unknown.astype(float))
    doubts = row_means(shares[:, own]) + row_means(shares[:, ~own])
    for cluster, gap, doubt in zip(clusters, gaps, doubts, strict=True):
        least, most = np.clip(np.nan_to_num(gap) + np.array([-doubt, doubt]), -1, 1)
        gap = gap if doubt else np.nan_to_num(gap)
        case = f"{panel.attack}/{label}/{cluster}"
        yield case_values(case, cluster, label, panel.attack, bias=gap, least=least, most=most)
