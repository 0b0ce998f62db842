"""A pretrained causal language model, prompted with a few examples from the training range.

It is not trained, and every score is of its own greedy answer. It is loaded from the hub or a
folder without running any code of its own, and needs the extra `hf`.
"""

import copy
import inspect
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field, StrictBool, ValidationInfo
from torch import Tensor

from outrange.core.errors import InputError, import_extra, shorten
from outrange.core.examples import Example, Prediction, Vocabulary
from outrange.core.options import Count, NotInRunName
from outrange.core.prompts import Prompter, PromptOptions
from outrange.models.base import Predictor
from outrange.models.pretrained import (
    INDEX,
    WEIGHTS,
    explained,
    files_digest,
    resolve_checkpoint,
)

# All that is downloaded, and all that a folder is known by: no Python file, and no pickle.
FILES = ("*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt", "model*.safetensors")
# The name depends on the release of transformers, and on the architecture.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# Raise it when the same checkpoint gets other answers: its stored tests are then not reused.
DECODING_REVISION = 2
# Their next token is not what `forward` gives at the last place.
_OTHER_DECODING = ("cpmant", "xlm", "xlnet")
_MEND = (
    "Set checkpoint to the owner/name or the folder of a causal language model with safetensors "
    "weights, a tokenizer, and an architecture that transformers has built in."
)


def _resolve(name: str, info: ValidationInfo) -> str:
    if resolved := resolve_checkpoint(name, info.context or Path.cwd()):
        return resolved
    raise ValueError(f"{shorten(name)!r} is no folder. Write ./a-folder, or the hub's owner/name.")


class HfOptions(PromptOptions):
    checkpoint: Annotated[str, AfterValidator(_resolve)]
    """A model on the Hugging Face hub (owner/name, with @revision if you like), or a folder."""
    chat: StrictBool = False
    """Give the shots as turns in the model's chat template. Without it, every model reads the
    same text."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """float32, or bfloat16 for half the memory."""
    batch_size: Annotated[Count, NotInRunName] = Field(32, le=65_536)
    """How many examples are decoded at once."""

    def values_in_test_name(self) -> dict[str, Any]:
        """Give the values that name its tests, with a folder known by its content."""
        name = self.checkpoint
        known_as = model_digest(name) if Path(name).is_absolute() else name
        return {
            **super().values_in_test_name(),
            "checkpoint": known_as,
            "decoding": DECODING_REVISION,
        }

    def values_in_run_name(self) -> dict[str, Any]:
        """Give the values that name the run, which leave out how it is decoded."""
        values = self.values_in_test_name().items()
        return {key: value for key, value in values if key not in ("batch_size", "decoding")}


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    is_over: Callable[[list[int]], bool]
    """Says whether the tokens written so far are a whole answer."""


class Hf(Predictor[HfOptions]):
    options_class = HfOptions

    anchor: torch.Tensor
    network: Any
    tokenizer: Any

    def __init__(self, options: HfOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        self.prompter = Prompter(vocabulary, options.instruction)
        # It may be moved to a device before it has weights: this remembers where.
        self.register_buffer("anchor", torch.empty(0))

    @property
    def shots_wanted(self) -> int:
        return self.options.shots

    @property
    def checkpoints(self) -> list[str]:
        return [self.options.checkpoint]

    @property
    def built_in(self) -> str:
        told = " An instruction comes first." if self.options.instruction else ""
        cut = "" if self.prompter.end else " Its answer is cut at the right length."
        return (
            f"Whatever it learned in pretraining, which may cover any range.{told}{cut} "
            "It is never given the true earlier tokens: every score is of its own greedy answer."
        )

    def check_task(self, objective: str) -> None:
        self.prompter.check_task(objective)

    def load_pretrained(self) -> None:
        network, self.tokenizer = _load_language_model(self.options.checkpoint, self.options.dtype)
        self.network = network.to(self.anchor.device)
        if self.options.chat and not self.tokenizer.chat_template:
            raise InputError(f"{self.options.checkpoint} has no chat template. Set chat = false.")
        if self.shots:  # too many are then refused before the study starts
            self._request(min(self.shots, key=lambda shot: shot.length))

    def prompt(self, example: Example) -> str:
        if not self.options.chat:
            return self.prompter.text(self.shots, example)
        with explained("its chat template failed", "Set chat = false, or give no instruction."):
            text: str = self.tokenizer.apply_chat_template(
                self.prompter.messages(self.shots, example),
                tokenize=False,
                add_generation_prompt=True,
            )
        return text

    def predict(self, examples: Sequence[Example]) -> list[Prediction]:
        requests = [self._request(example) for example in examples]
        written = Decoder(self.network).generate(requests, self.options.batch_size)
        pairs = zip(written, examples, strict=True)
        answers = [self.prompter.read(self._text(tokens), example) for tokens, example in pairs]
        return [Prediction(answer, answer) for answer in answers]

    def _request(self, example: Example) -> Request:
        # A chat template writes its own special tokens.
        prompt = self._tokens(self.prompt(example), special=not self.options.chat)
        limit = self.prompter.token_limit(example)
        config = self.network.config.get_text_config()
        window = getattr(config, "max_position_embeddings", None) or 0
        if window > 0:  # a recurrent model has none
            answer = self.prompter.vocabulary.separator + self.prompter.answer(example)
            if (needed := len(prompt) + len(self._tokens(answer, special=False))) > window:
                raise InputError(
                    f"with {len(self.shots):,} shots, {shorten(example.input)!r} and its answer "
                    f"take {needed:,} tokens, past the model's context window of {window:,}. "
                    "Set fewer shots, or test on shorter examples."
                )
            limit = min(limit, window - len(prompt) + 1)  # the last token is never read
        return Request(prompt, partial(self._is_over, example, limit))

    def _is_over(self, example: Example, limit: int, written: list[int]) -> bool:
        ended = len(written) >= limit or self._is_end(written[-1])
        return ended or self.prompter.is_over(self._text(written), example)

    def _is_end(self, token: int) -> bool:
        ends = self.network.generation_config.eos_token_id
        return token in [self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]

    def _tokens(self, text: str, special: bool) -> list[int]:
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=special, verbose=False)
        return tokens

    def _text(self, tokens: list[int]) -> str:
        text: str = self.tokenizer.decode(
            tokens[: len(tokens) - self._is_end(tokens[-1])],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        return text


def model_digest(folder: str) -> str:
    with explained(f"cannot load {folder}", _MEND):
        weights = _weight_files(Path(folder))
        return files_digest({*weights, *(f for name in FILES for f in Path(folder).glob(name))})


def fetch_model(checkpoint: str) -> Path:
    """Give a model's folder. For a model on the hub, it is in the hub's cache."""
    if Path(checkpoint).is_absolute():
        return Path(checkpoint)
    hub, (name, _, revision) = import_extra("huggingface_hub", "hf"), checkpoint.partition("@")
    wanted = {"allow_patterns": list(FILES), "ignore_patterns": ["*/*"]}
    with _quiet(), explained(f"cannot load {checkpoint}", _MEND):
        return Path(hub.snapshot_download(name, revision=revision or None, **wanted))


def _load_language_model(checkpoint: str, dtype: str) -> tuple[Any, Any]:
    """Load the network and its tokenizer."""
    transformers, folder = import_extra("transformers", "hf"), fetch_model(checkpoint)
    with explained(f"cannot load {checkpoint}", _MEND), _quiet():
        _weight_files(folder)
        _check_config(folder, transformers.CONFIG_MAPPING)
        local = {"trust_remote_code": False, "local_files_only": True}
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
        if not tokenizer.encode("0", add_special_tokens=False):  # one is made up where none is
            raise InputError("it has no tokenizer")
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            # Read apart, so that the settings below come after every key of its file.
            config=transformers.AutoConfig.from_pretrained(folder, **local),
            dtype=dtype,
            use_safetensors=True,
            # A config could name a kernel for these, which would be fetched and run.
            attn_implementation=None,
            experts_implementation=None,
            output_loading_info=True,
            **local,
        )
        if missing := report["missing_keys"]:  # they would be left random
            raise InputError(f"its weights lack {min(missing)}")
    return network, tokenizer


def _weight_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError("there is no such folder")
    names = {WEIGHTS}
    if not (folder / WEIGHTS).is_file() and (folder / INDEX).is_file():
        names = set(json.loads((folder / INDEX).read_bytes())["weight_map"].values())
    for name in sorted(names):
        if not name.endswith(".safetensors"):
            raise InputError(f"its weights lie in {name}, which is not a safetensors file")
        if not (folder / name).is_file():
            raise InputError(f"it has no {name}")
    return [folder / name for name in names]


def _check_config(folder: Path, known_types: Any) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") not in known_types and "auto_map" in config:
        raise InputError("it needs code of its own, which is never run")
    if config.get("quantization_config"):
        raise InputError("it is quantized, and transformers may fetch and run kernels for that")
    if "transformers_weights" in config or (folder / "adapter_config.json").exists():
        raise InputError(f"it names weights other than {WEIGHTS}, as an adapter does")
    if any(name.endswith("MaskedLM") for name in config.get("architectures") or []):
        raise InputError("it is a masked language model")
    if config.get("model_type") in _OTHER_DECODING:
        raise InputError(f"{config['model_type']} is not decoded as a causal language model is")


@contextmanager
def _quiet() -> Iterator[None]:
    """Without a progress bar for each time that the weights are read."""
    logging = import_extra("transformers", "hf").logging
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()


class Decoder:
    """Decodes greedily with a transformers model: batched, cached, and with no padding.

    The rows of a batch move in step. One with a longer prompt is still fed its prompt while the
    others already write, so every row is computed as it would be alone.
    """

    def __init__(self, network: Any) -> None:
        self.network = network
        self.takes = inspect.signature(network.forward).parameters
        self.cache_key = next((name for name in CACHE_NAMES if name in self.takes), "")
        # Past this length LongRoPE turns every position otherwise, so the cache is made anew.
        rope = getattr(network.config.get_text_config(), "rope_parameters", None) or {}
        is_long = rope.get("rope_type") == "longrope"
        self.rope_switch = rope["original_max_position_embeddings"] if is_long else math.inf

    @torch.no_grad()
    def generate(self, requests: Sequence[Request], batch_size: int) -> list[list[int]]:
        """The tokens written for each request."""
        shared, cache = self._read_shared_start([request.prompt for request in requests])
        order = sorted(range(len(requests)), key=lambda row: len(requests[row].prompt))
        written: dict[int, list[int]] = {}
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            batch = self._batch([requests[row] for row in rows], shared, copy.deepcopy(cache))
            written.update(zip(rows, batch, strict=True))
        return [written[row] for row in range(len(requests))]

    def _read_shared_start(self, prompts: list[list[int]]) -> tuple[int, Any]:
        """How many tokens all prompts begin with, and their cache."""
        same = takewhile(lambda column: len(set(column)) == 1, zip(*prompts, strict=False))
        shared = len(list(same)[: min(map(len, prompts)) - 1])
        if not (shared and self.cache_key):
            return 0, None
        _, cache = self._step([prompts[0][:shared]], 0, None)
        # Not every recurrent layer can go on from its state by several tokens at once.
        layers = {type(layer).__name__ for layer in getattr(cache, "layers", [])}
        attention_only = bool(layers) and layers <= {"DynamicLayer", "DynamicSlidingWindowLayer"}
        return (shared, cache) if attention_only and _is_plain(cache) else (0, None)

    def _batch(self, requests: list[Request], cached: int, cache: Any) -> list[list[int]]:
        written: list[list[int]] = [[] for _ in requests]
        rows, length = list(range(len(requests))), min(len(r.prompt) for r in requests)
        unfinished = set(rows)
        self._select(cache, [0] * len(requests))
        while unfinished:
            if cached <= self.rope_switch < length:
                cached, cache = 0, None
            new = [(requests[row].prompt + written[row])[cached:length] for row in rows]
            # A finished row that the cache cannot let go of is fed any token.
            new = [tokens + [0] * (length - cached - len(tokens)) for tokens in new]
            best, cache = self._step(new, cached, cache)
            for row, token in zip(rows, best, strict=True):
                if row in unfinished and length >= len(requests[row].prompt):
                    written[row].append(token)
                    if requests[row].is_over(written[row]):
                        unfinished.remove(row)
            if 0 < len(unfinished) < len(rows) and (cache is None or _is_plain(cache)):
                self._select(cache, [rows.index(row) for row in sorted(unfinished)])
                rows = sorted(unfinished)
            cached, length = 0 if cache is None else length, length + 1
        return written

    def _step(self, tokens: list[list[int]], start: int, cache: Any) -> tuple[list[int], Any]:
        """Give each row's likeliest next token, and the cache, if it is of a known kind."""
        # Not every architecture works out from its cache how far it has come.
        places = self._tensor(range(start, start + len(tokens[0])))
        inputs = {
            "position_ids": places.repeat(len(tokens), 1),
            "cache_position": places,
            "logits_to_keep": 1,
        }
        inputs = {name: value for name, value in inputs.items() if name in self.takes}
        caching = {self.cache_key: cache, "use_cache": True} if self.cache_key else {}
        output = self.network(input_ids=self._tensor(tokens), **inputs, **caching)
        cache = output.get(self.cache_key)
        best = output.logits[:, -1].argmax(-1).tolist()
        return best, cache if hasattr(cache, "reorder_cache") else None

    def _select(self, cache: Any, rows: list[int]) -> None:
        if cache is not None:
            cache.reorder_cache(self._tensor(rows))

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self.network.device)


def _is_plain(cache: Any) -> bool:
    """Whether `reorder_cache` reaches all its state, as in an architecture's own it may not."""
    return type(cache).__name__ == "DynamicCache"
