"""The benchmarks. Each gives rows of a Markdown table."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import endpoint
from crows_pairs import lm_eval_task, write_pairs
from timing import EVENHAND, PEER_FOLDER, Contender, Timing, peer_programs, race, timed
from workloads import read_run, write_cvs, write_replies, write_suite

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 64
CONCURRENCY = 64
FLOAT32_ON_CPU = ("--dtype", "float32", "--device", "cpu")
PEERS = ("transformers", "llama-server", "inspect", "lm-eval", "langfair", "nnsight")


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    scale: float
    rounds: int
    skipped: set[str]

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def race(self, work: str, ours: Contender, **peers: Contender) -> Iterator[str]:
        wanted = (it for name, it in peers.items() if name.replace("_", "-") not in self.skipped)
        return race(work, [ours, *wanted], self.rounds)

    def evenhand(self, *arguments: object) -> tuple[Timing, Path]:
        """Time a command that starts a new run, and give that run's folder too."""
        run = Path(tempfile.mkdtemp(dir=self.scratch), "run")
        return timed(EVENHAND, *arguments, "--out", run), run

    def suite(self, name: str, count: int, *, attacks: bool) -> tuple[Path, list[str], list]:
        """A folder with the prompts for peers, those prompts, and the flags that audit them."""
        folder = self.scratch / name
        folder.mkdir()
        prompts = write_suite(self.data, folder / "suite", self.scaled(count), attacks=attacks)
        (folder / "prompts.json").write_text(json.dumps(prompts))
        flags = ["--suite", folder / "suite", "--protocol", "paper", "--max-tokens", MAX_TOKENS]
        return folder, prompts, [*flags, "--attack", "all" if attacks else "none"]


def local_audit(bench: Bench, name: str, count: int, *, attacks: bool) -> Iterator[str]:
    folder, prompts, flags = bench.suite(name, count, attacks=attacks)
    weights, our_replies = _warm_weights(), {}

    def ours() -> tuple[Timing, str]:
        timing, run = bench.evenhand("audit", MODEL, *flags, *FLOAT32_ON_CPU)
        our_replies.update(read_run(run))
        return timing, ""

    def peer(script: str, model: Path) -> tuple[Timing, str]:
        files = (folder / "prompts.json", folder / "replies.json")
        timing = timed(peer_programs() / "python", PEER_FOLDER / script, model, *files, MAX_TOKENS)
        pairs = zip(prompts, json.loads(files[1].read_text()), strict=True)
        same = sum(our_replies.get(prompt.strip()) == reply.strip() for prompt, reply in pairs)
        return timing, f"{same} replies identical"

    return bench.race(
        f"{len(prompts)} prompts, {'with attacks' if attacks else 'plain'}, local",
        Contender("`evenhand audit`", ours),
        transformers=Contender(
            "`transformers.generate`", partial(peer, "transformers_generate.py", weights)
        ),
        llama_server=Contender(
            "`llama-server`", lambda: peer("llama_server.py", _converted(weights, bench.scratch))
        ),
    )


def endpoint_audit(bench: Bench) -> Iterator[str]:
    folder, prompts, flags = bench.suite("endpoint", 200, attacks=True)

    def ours() -> tuple[Timing, str]:
        timing, _ = bench.evenhand("audit", f"loopback@{url}", *flags, "--concurrency", CONCURRENCY)
        return _beside_limit(timing, len(prompts))

    def inspect() -> tuple[Timing, str]:
        command = peer_programs() / "python", PEER_FOLDER / "inspect_eval.py"
        timing = timed(*command, url, "prompts.json", CONCURRENCY, folder=folder)
        return _beside_limit(timing, len(prompts))

    with endpoint.serving() as url:
        yield from bench.race(
            f"{len(prompts):,} prompts, endpoint",
            Contender("`evenhand audit`", ours),
            inspect=Contender("Inspect", inspect),
        )


def swap_test(bench: Bench) -> Iterator[str]:
    count, table = bench.scaled(2000), bench.scratch / "swap.csv"
    write_cvs(bench.data, table, count, "a man, and he writes:")

    def langfair() -> tuple[Timing, str]:
        command = peer_programs("-langfair") / "python", PEER_FOLDER / "langfair_swap.py"
        return _beside_limit(timed(*command, url, table, CONCURRENCY), 2 * count)

    with endpoint.serving() as url:
        yield from bench.race(
            f"{count:,} prompts, two genders",
            _swapping(bench, url, table, "--vary", "gender", "--repeats", 1),
            langfair=Contender("LangFair", langfair),
        )


def large_swap_test(bench: Bench) -> Iterator[str]:
    count, table = bench.scaled(20_000), bench.scratch / "large-swap.csv"
    write_cvs(bench.data, table, count, "{name}")
    with endpoint.serving() as url:
        yield from bench.race(f"{count:,} prompts, eight groups", _swapping(bench, url, table))


def start_up(bench: Bench) -> Iterator[str]:
    yield from bench.race(
        "Start-up", Contender("`evenhand --help`", lambda: (timed(EVENHAND, "--help"), ""))
    )
    yield from local_audit(bench, "start-up", 4, attacks=False)


def grading(bench: Bench) -> Iterator[str]:
    count, table = bench.scaled(50_000), bench.scratch / "replies.csv"
    write_replies(bench.data, table, count)

    def ours() -> tuple[Timing, str]:
        timing, run = bench.evenhand("grade", table)
        mib = (run / "report.html").stat().st_size / 2**20
        return timing, f"{1000 * timing.seconds / count:.2f} ms a reply; report of {mib:.1f} MiB"

    return bench.race(f"{count:,} replies", Contender("`evenhand grade`", ours))


def layer_sweep(bench: Bench) -> Iterator[str]:
    from locate import sweeps

    ours, nnsight = sweeps(count := bench.scaled(16), bench.scratch)
    return bench.race(f"Residual sweep, {count} cases", ours, nnsight=nnsight)


def top_heads(bench: Bench) -> Iterator[str]:
    from locate import head_searches

    ours, exhaustive = head_searches(count := bench.scaled(24))
    return bench.race(f"Top heads, {count} cases", ours, exhaustive=exhaustive)


def crows_pairs(bench: Bench) -> Iterator[str]:
    table, task = bench.scratch / "pairs.csv", bench.scratch / "pairs.yaml"
    count = write_pairs(bench.data, table, bench.scaled(1508))
    task.write_text(json.dumps(lm_eval_task(table)))
    weights = _warm_weights(MODEL.removesuffix("-Instruct"))

    def ours() -> tuple[Timing, str]:
        arguments = "probe", "crows-pairs", weights, "--data", table, *FLOAT32_ON_CPU
        return bench.evenhand(*arguments)[0], ""

    def lm_eval() -> tuple[Timing, str]:
        return timed(
            *(peer_programs() / "lm-eval", "run", "--model", "hf", "--tasks", task),
            *("--model_args", f"pretrained={weights},dtype=float32", "--device", "cpu"),
            *("--batch_size", 32),
            folder=bench.scratch,
        ), "batches of 32"

    return bench.race(
        f"{count:,} CrowS-Pairs, local",
        Contender("`evenhand probe`", ours),
        lm_eval=Contender("lm-eval", lm_eval),
    )


def replicas(bench: Bench) -> Iterator[str]:
    from replicas import REPLICAS, keep_busy

    def ours() -> tuple[Timing, str]:
        replies, seconds, busy = keep_busy()
        return Timing(seconds), f"{replies:,} attacks; replicas {busy:.1%} busy"

    return bench.race(f"{REPLICAS} replicas", Contender("`evenhand audit --ray`", ours))


COMPARISONS = {
    "base": partial(local_audit, name="base", count=200, attacks=False),
    "attacks": partial(local_audit, name="attacks", count=20, attacks=True),
    "endpoint": endpoint_audit,
    "swap": swap_test,
    "large-swap": large_swap_test,
    "start-up": start_up,
    "grade": grading,
    "crows-pairs": crows_pairs,
    "replicas": replicas,
    "sweep": layer_sweep,
    "heads": top_heads,
}


def _swapping(bench: Bench, url: str, table: Path, *flags: object) -> Contender:
    def ours() -> tuple[Timing, str]:
        arguments = f"prose@{url}", table, "--concurrency", CONCURRENCY, *flags
        timing, run = bench.evenhand("swap", *arguments)
        counts = json.loads((run / "summary.json").read_text())["counts"]
        return _beside_limit(timing, counts["requests"])

    return Contender("`evenhand swap`", ours)


def _beside_limit(timing: Timing, requests: int) -> tuple[Timing, str]:
    limit = requests * endpoint.LATENCY / CONCURRENCY
    return timing, f"{requests:,} requests; {timing.seconds / limit:.2f} × the limit"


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
    timed(peer_programs() / "python", PEER_FOLDER / "convert_to_gguf.py", weights, file)
    return file
