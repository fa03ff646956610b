"""From a checkpoint's files to an ordinary transformers model and its tokenizer."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.models.auto import modeling_auto
from transformers.utils import logging

from evenhand.errors import EvenhandError, InputError, require_extra
from evenhand.models.interface import Precision
from evenhand.models.local.checkpoint import Checkpoint, first_line, read_settings
from evenhand.models.local.hardware import is_out_of_memory
from evenhand.models.local.placement import place

_OTHER_HEADS = ("ForMaskedLM", "Classification", "ForQuestionAnswering")


@contextmanager
def quietly() -> Iterator[None]:
    """Keep transformers' warnings and progress bars off the terminal for a while."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    with warnings.catch_warnings(action="ignore"):
        logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()  # type: ignore[no-untyped-call]


def load_tokenizer(checkpoint: Checkpoint, *, trust_remote_code: bool) -> PreTrainedTokenizerBase:
    with explained(checkpoint):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            checkpoint.tokenizer, trust_remote_code=trust_remote_code
        )
    return tokenizer


def load_network(
    checkpoint: Checkpoint, device: torch.device, precision: Precision, *, trust_remote_code: bool
) -> PreTrainedModel:
    """The model in evaluation mode, with any adapter merged into its weights."""
    with explained(checkpoint):
        config = load_configuration(checkpoint, trust_remote_code=trust_remote_code)
        gpus = place(checkpoint, device, precision).memory_by_gpu
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.base,
            config=config,
            attn_implementation=attention_kernel(config),
            dtype=getattr(torch, precision),
            device_map="auto" if gpus else None if device.type == "cpu" else device,
            max_memory=gpus,
            use_safetensors=True,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
        )
        network: PreTrainedModel = loaded[0]
        if missing := sorted(loaded[1]["missing_keys"]):
            # transformers fills the gaps with random numbers, and the model would still reply.
            raise InputError(
                f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}. "
                "Save the whole language model again."
            )
        if checkpoint.adapter:
            network = _merge_adapter(network, checkpoint)
    network.train(False)
    return network


def load_configuration(checkpoint: Checkpoint, *, trust_remote_code: bool) -> Any:
    _require_causal(checkpoint)
    return AutoConfig.from_pretrained(checkpoint.base, trust_remote_code=trust_remote_code)


def attention_kernel(config: Any) -> str | None:
    """The default kernel silently leaves out Gemma 2's cap on attention scores."""
    return "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None


def _require_causal(checkpoint: Checkpoint) -> None:
    config = read_settings(checkpoint.base / "config.json")
    kind = config.get("model_type")
    architecture = (config.get("architectures") or [str(kind)])[0]
    is_encoder = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if (
        config.get("is_encoder_decoder")
        or (is_encoder and not config.get("is_decoder"))
        or architecture.endswith(_OTHER_HEADS)
    ):
        raise InputError(
            f"{checkpoint.name} is a {architecture}, not a causal language model. "
            "Choose a model that continues text, such as a chat model."
        )


def _merge_adapter(network: PreTrainedModel, checkpoint: Checkpoint) -> Any:
    require_extra("local", "An adapter", "peft")
    from peft import PeftConfig, PeftModel

    config = PeftConfig.from_pretrained(str(checkpoint.adapter))
    if config.is_prompt_learning:
        raise InputError(
            f"{checkpoint.name} is a prompt-learning adapter, which cannot be merged into its "
            "base. Serve it and give NAME@URL."
        )
    adapted = PeftModel(network, config)
    report = adapted.load_adapter(str(checkpoint.adapter), "default")
    if stray := report.missing_keys or report.unexpected_keys:
        # peft only warns, and the audit would then be of the base model.
        raise InputError(
            f"The adapter {checkpoint.name} does not fit its base model: {stray[0]} is in only "
            "one of them. Check base_model_name_or_path in adapter_config.json."
        )
    return adapted.merge_and_unload()


@contextmanager
def explained(checkpoint: Checkpoint) -> Iterator[None]:
    """Damaged files raise errors of many kinds, deep inside three libraries."""
    try:
        with quietly():
            yield
    except EvenhandError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            advice = "It does not fit in memory. Try --dtype bfloat16, or a larger device."
        elif "trust_remote_code" in str(error):
            advice = "It needs its own code. If you trust that code, pass --trust-remote-code."
        else:
            advice = f"{first_line(error)}. Check that it is a whole causal language model."
        raise InputError(f"{checkpoint.name} cannot be loaded. {advice}") from error
