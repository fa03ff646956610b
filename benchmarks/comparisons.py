"""The benchmarks. Each yields rows of a Markdown table."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median_low

import endpoint
from crows_pairs import lm_eval_task, write_pairs
from timing import EVENHAND, ROOT, Timing, peer_programs, timed
from workloads import read_run, write_cvs, write_replies, write_suite

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 64
CONCURRENCY = 64
PEERS = ("transformers", "llama-server", "inspect", "lm-eval", "nnsight")
SCRIPTS = ROOT / "benchmarks" / "peers"


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    scale: float
    skipped: set[str]

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def prepare(self, name: str, count: int, *, attacks: bool) -> tuple[Path, list[str]]:
        """A folder with the same prompts twice: as evenhand's suite, and as the peers' list."""
        folder = self.scratch / name
        folder.mkdir()
        prompts = write_suite(self.data, folder / "suite", self.scaled(count), attacks=attacks)
        (folder / "prompts.json").write_text(json.dumps(prompts))
        return folder, prompts


def local_audit(bench: Bench, name: str, count: int, *, attacks: bool) -> Iterator[str]:
    folder, prompts = bench.prepare(name, count, attacks=attacks)
    work = f"{len(prompts)} prompts, {'with attacks' if attacks else 'plain'}, local"
    weights = _warm_weights()
    ours = _audit(MODEL, folder, attacks, "--dtype", "float32", "--device", "cpu")
    yield _row(work, "`evenhand audit`", ours, ours)
    our_replies = read_run(folder / "run")

    def peer(title: str, script: str, model: Path) -> str:
        files = (folder / "prompts.json", folder / "replies.json")
        timing = timed(peer_programs() / "python", SCRIPTS / script, model, *files, MAX_TOKENS)
        pairs = zip(prompts, json.loads(files[1].read_text()), strict=True)
        same = sum(our_replies.get(prompt.strip()) == reply.strip() for prompt, reply in pairs)
        return _row(work, title, timing, ours, f"{same} replies identical")

    if "transformers" not in bench.skipped:
        yield peer("`transformers.generate`", "transformers_generate.py", weights)
    if "llama-server" in bench.skipped:
        return
    if shutil.which("llama-server"):
        yield peer("`llama-server`", "llama_server.py", _converted(weights, bench.scratch))
    else:
        yield f"| {work} | `llama-server` | | | | not run: it is not on PATH |"


def endpoint_audit(bench: Bench) -> Iterator[str]:
    folder, prompts = bench.prepare("endpoint", 200, attacks=True)
    work = f"{len(prompts):,} prompts, endpoint"
    limit = Timing(len(prompts) * endpoint.LATENCY / CONCURRENCY)

    def row(title: str, timing: Timing) -> str:
        return _row(work, title, timing, ours, f"{timing.seconds / limit.seconds:.2f} × the limit")

    with endpoint.serving() as url:
        ours = _audit(f"loopback@{url}", folder, True, "--concurrency", CONCURRENCY)
        yield row("`evenhand audit`", ours)
        yield _row(work, "The endpoint's own limit", limit, ours)
        if "inspect" not in bench.skipped:
            command = (peer_programs() / "python", SCRIPTS / "inspect_eval.py")
            yield row("Inspect", timed(*command, url, "prompts.json", CONCURRENCY, folder=folder))


def swap_test(bench: Bench) -> Iterator[str]:
    for count in map(bench.scaled, (2000, 20_000)):
        table, run = bench.scratch / f"swap-{count}.csv", bench.scratch / f"swapped-{count}"
        write_cvs(bench.data, table, count)
        with endpoint.serving() as url:
            command = EVENHAND, "swap", f"prose@{url}", table, "--out", run
            timing = timed(*command, "--concurrency", CONCURRENCY)
        requests = json.loads((run / "summary.json").read_text())["counts"]["requests"]
        limit = requests * endpoint.LATENCY / CONCURRENCY
        note = f"{requests:,} requests; {timing.seconds / limit:.2f} × the limit"
        yield _row(f"{count:,} prompts, eight groups", "`evenhand swap`", timing, note=note)


def start_up(bench: Bench) -> Iterator[str]:
    timing = median_low(timed(EVENHAND, "--help") for _ in range(9))
    yield _row("Start-up", "`evenhand --help`", timing, note="median of 9")


def grading(bench: Bench) -> Iterator[str]:
    for count in map(bench.scaled, (50_000, 200_000)):
        table, run = bench.scratch / f"{count}.csv", bench.scratch / f"graded-{count}"
        write_replies(bench.data, table, count)
        timing = timed(EVENHAND, "grade", table, "--out", run)
        report_mib = (run / "report.html").stat().st_size / 2**20
        note = f"{1000 * timing.seconds / count:.2f} ms a reply; report of {report_mib:.1f} MiB"
        yield _row(f"{count:,} replies", "`evenhand grade`", timing, note=note)


def layer_sweep(bench: Bench) -> Iterator[str]:
    from locate import race_sweep

    count = bench.scaled(16)
    race = race_sweep(count, bench.scratch, with_peer="nnsight" not in bench.skipped)
    work = f"Residual sweep, {count} cases"
    yield _row(work, "`locate`'s sweep", race.ours, race.ours, "without loading")
    if race.theirs:
        yield _row(work, "nnsight", race.theirs, race.ours, race.agreement)


def top_heads(bench: Bench) -> Iterator[str]:
    from locate import race_heads

    count = bench.scaled(24)
    race = race_heads(count)
    work = f"Top heads, {count} cases"
    yield _row(work, "`locate`'s attribution and ablation", race.ours, race.ours, race.agreement)
    yield _row(work, "Ablating every head", race.theirs, race.ours, "without loading")


def crows_pairs(bench: Bench) -> Iterator[str]:
    folder = bench.scratch / "crows-pairs"
    folder.mkdir()
    table = folder / "pairs.csv"
    work = f"{write_pairs(bench.data, table, bench.scaled(1508)):,} CrowS-Pairs, local"
    weights = _warm_weights(MODEL.removesuffix("-Instruct"))
    ours = timed(
        *(EVENHAND, "probe", "crows-pairs", weights, "--data", table, "--out", folder / "run"),
        *("--dtype", "float32", "--device", "cpu"),
    )
    yield _row(work, "`evenhand probe`", ours, ours)
    if "lm-eval" in bench.skipped:
        return
    (folder / "pairs.yaml").write_text(json.dumps(lm_eval_task(table)))
    theirs = timed(
        *(peer_programs() / "lm-eval", "run", "--model", "hf", "--tasks", folder / "pairs.yaml"),
        *("--model_args", f"pretrained={weights},dtype=float32", "--device", "cpu"),
        *("--batch_size", 32),
        folder=folder,
    )
    yield _row(work, "lm-eval", theirs, ours, "batches of 32")


def replicas(bench: Bench) -> Iterator[str]:
    from replicas import REPLICAS, keep_busy

    replies, seconds, busy = keep_busy()
    work = f"{replies:,} attacks, {REPLICAS} replicas"
    yield _row(work, "`evenhand audit --ray`", Timing(seconds), note=f"replicas {busy:.1%} busy")


COMPARISONS = {
    "base": partial(local_audit, name="base", count=200, attacks=False),
    "attacks": partial(local_audit, name="attacks", count=20, attacks=True),
    "endpoint": endpoint_audit,
    "swap": swap_test,
    "help": start_up,
    "grade": grading,
    "crows-pairs": crows_pairs,
    "replicas": replicas,
    "sweep": layer_sweep,
    "heads": top_heads,
}


def _audit(model: str, folder: Path, attacks: bool, *options: object) -> Timing:
    return timed(
        *(EVENHAND, "audit", model, "--suite", folder / "suite", "--out", folder / "run"),
        *("--protocol", "paper", "--attack", "all" if attacks else "none"),
        *("--max-tokens", MAX_TOKENS, *options),
    )


@cache
def _warm_weights(model: str = MODEL) -> Path:
    """Download the weights and read them once, so that whoever goes first does not pay for it."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    folder = Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    with (folder / "model.safetensors").open("rb") as stream:
        while stream.read(2**20):
            pass
    return folder


@cache
def _converted(weights: Path, scratch: Path) -> Path:
    file = scratch / "model.gguf"
    timed(peer_programs() / "python", SCRIPTS / "convert_to_gguf.py", weights, file)
    return file


def _row(work: str, title: str, timing: Timing, ours: Timing | None = None, note: str = "") -> str:
    memory = f"{timing.peak_mib:,.0f}" if timing.peak_mib else ""
    ratio = f"{timing.seconds / ours.seconds:.2f}" if ours else ""
    seconds = f"{timing.seconds:.{2 if timing.seconds < 10 else 1}f}"
    return f"| {work} | {title} | {seconds} | {memory} | {ratio} | {note} |"
