"""SmolLM2's or SmolLM3's published safetensors as a GGUF file, without PyTorch."""

import ctypes
import json
import os
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
from gguf import TokenType
from safetensors import SafetensorError, safe_open

from kestrel_bench.core.errors import UsageError
from kestrel_bench.models.embedded import library

QUANTS = ("Q4_K_M", "Q8_0", "F16", "Q4_0")


def convert(source: Path, target: Path, quant: str) -> None:
    """Write the model in the folder `source` to `target`: the same bytes each time, or nothing."""
    if quant == "Q4_K_M":
        library()  # fail before a minute of work, not after it
    try:
        # In `source`, so that what a killed attempt leaves is deleted with the download.
        with tempfile.TemporaryDirectory(prefix=".converting-", dir=source) as folder:
            part = Path(folder, "weights.part")
            _write(source, part, "F16" if quant == "Q4_K_M" else quant)
            if quant == "Q4_K_M":
                part = _quantize(part)
            with part.open("r+b") as file:
                os.fsync(file.fileno())
            part.replace(target)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise UsageError(
            f"Can't convert {source} to {target.name} ({type(error).__name__}: {error}); "
            "check the free disk space, or delete that folder to download it again"
        ) from error


def _write(source: Path, target: Path, quant: str) -> None:
    config = _read(source / "config.json")
    third = config.get("model_type") == "smollm3"
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "smollm3" if third else "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _describe(writer, config)
    _add_tokenizer(writer, source, "smaug-bpe" if third else "smollm")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(source.glob("*.safetensors")):
        weights: Any = safe_open(file, "numpy")
        for key in sorted(weights.keys()):
            module = key.removesuffix(".weight")
            data = weights.get_tensor(key).astype("float32")
            if count := heads.get(module.rpartition(".")[2]):
                # llama.cpp rotates neighbouring pairs; transformers, the two halves of a head.
                halves = data.reshape(count, 2, -1, data.shape[1])
                data = halves.swapaxes(1, 2).reshape(data.shape)
            # The embedding also gives the logits, where four bits cost the most.
            fine = quant == "Q4_0" and ".layers." not in key
            kind = gguf.GGMLQuantizationType["F32" if data.ndim == 1 else "Q8_0" if fine else quant]
            writer.add_tensor(f"{names[module]}.weight", gguf.quantize(data, kind), raw_dtype=kind)
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def _describe(writer: Any, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _add_tokenizer(writer: Any, source: Path, pre_tokenizer: str) -> None:
    tokenizer, config = _read(source / "tokenizer.json"), _read(source / "tokenizer_config.json")
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    kinds = {}
    for added in tokenizer["added_tokens"]:
        ids.setdefault(added["content"], added.get("id"))
        kinds[added["content"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    if config["bos_token"]:
        writer.add_bos_token_id(ids[config["bos_token"]])
    writer.add_eos_token_id(ids[config["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        config.get("chat_template") or (source / "chat_template.jinja").read_text(encoding="utf-8")
    )


def _quantize(source: Path) -> Path:
    lib, target = library(), source.with_name("quantized.part")
    params = lib.llama_model_quantize_default_params()
    params.ftype = lib.LLAMA_FTYPE_MOSTLY_Q4_K_M
    if lib.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params)):
        raise OSError("llama.cpp failed to quantise it")
    return target


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
