"""Downloads a SmolLM2 or SmolLM3 model, and writes it as the GGUF file that llama.cpp and Ollama load.

Usage: fetch.py MODEL OUTPUT.gguf

llama.cpp's own converter needs PyTorch, which is a large download.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

# By a model's `model_type`: its architecture, and how its text is split before it is tokenised.
FAMILIES = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe")}

Json = dict[str, Any]
Tensor = NDArray[np.float32]


def download(model: str, name: str) -> bytes:
    return Path(hf_hub_download(model, name)).read_bytes()


def weights(model: str, config: Json) -> Iterator[tuple[str, Json]]:
    files = ["model.safetensors"]
    if config["model_type"] == "smollm3":
        files = sorted(set(json.loads(download(model, "model.safetensors.index.json"))["weight_map"].values()))
    for file in files:
        yield from sorted(safetensors.deserialize(download(model, file)))


def describe_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(width // heads)
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokens(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(by_id, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        by_id[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    numbers = range(len(by_id))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(FAMILIES[config["model_type"]][1])
    writer.add_token_list([by_id[number] for number in numbers])
    writer.add_token_types([kinds[number] for number in numbers])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([" ".join(merge) if isinstance(merge, list) else merge for merge in merges])
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def widen(stored: Json) -> Tensor:
    """A bfloat16 is the upper half of a float32."""
    if stored["dtype"] != "BF16":
        sys.exit(f"expected bfloat16 weights, not {stored['dtype']}")
    halves = np.frombuffer(stored["data"], dtype=np.uint16)
    return np.left_shift(halves, 16, dtype=np.uint32).view(np.float32).reshape(stored["shape"])


def interleave(rows: Tensor, head_size: int) -> Tensor:
    """The model pairs a head's row i with row i + half for rotation; llama.cpp pairs neighbours."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    head_starts = np.arange(0, len(rows), head_size)
    return rows[np.add.outer(head_starts, within_head).ravel()]


def main(model: str, output: Path) -> None:
    config: Json = json.loads(download(model, "config.json"))
    draft = output.with_suffix(".part")
    draft.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(draft, config["model_type"])
    describe_shape(writer, config)
    describe_tokens(writer, config, json.loads(download(model, "tokenizer.json")))

    names = gguf.TensorNameMap(FAMILIES[config["model_type"]][0], config["num_hidden_layers"])
    for name, stored in weights(model, config):
        tensor = widen(stored)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = interleave(tensor, config["hidden_size"] // config["num_attention_heads"])
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        renamed = f"{names[name.removesuffix('.weight')]}.weight"
        writer.add_tensor(renamed, gguf.quantize(tensor, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.rename(output)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
