import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from kestrel_bench.core.errors import UsageError
from kestrel_bench.models.convert import QUANTS, convert

WIDTH = 256
CONFIG = {
    "num_hidden_layers": 1,
    "max_position_embeddings": 64,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 1000,
    "rms_norm_eps": 1e-5,
    "vocab_size": 4,
}
TOKENIZER = {
    "model": {"vocab": {"ab": 3, "<end>": 0, "a": 1, "b": 2}, "merges": [["a", "b"]]},
    "added_tokens": [{"content": "<end>", "special": True}],
}
TOKENIZER_CONFIG = {"bos_token": "<end>", "eos_token": "<end>", "chat_template": "{{ own }}"}


def publish(folder):
    """A toy model in SmolLM2's layout, in which each row of a matrix holds its own number."""
    folder.mkdir()
    files = {"config": CONFIG, "tokenizer": TOKENIZER, "tokenizer_config": TOKENIZER_CONFIG}
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value), encoding="utf-8")
    rows = np.repeat(np.arange(WIDTH), WIDTH).reshape(WIDTH, WIDTH).astype(ml_dtypes.bfloat16)
    tensors = {"model.embed_tokens.weight": rows[:4], "model.norm.weight": rows[1]}
    for name, count in {"q": WIDTH, "k": WIDTH // 2, "v": WIDTH // 2}.items():
        tensors[f"model.layers.0.self_attn.{name}_proj.weight"] = rows[:count]
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    "quant", [pytest.param(q, marks=[pytest.mark.more] * (q == "Q4_K_M")) for q in QUANTS]
)
def test_the_bytes_do_not_depend_on_the_paths(tmp_path, quant):
    for name in ("one", "two"):
        convert(publish(tmp_path / name), tmp_path / f"{name}.gguf", quant)
    one, two = tmp_path.glob("*.gguf")
    assert one.read_bytes() == two.read_bytes()
    assert gguf.GGUFReader(one).fields["general.file_type"].contents() == int(
        gguf.LlamaFileType[f"MOSTLY_{quant}"]
    )


def test_rotary_rows_are_paired_and_the_publishers_tokenizer_is_kept(tmp_path):
    convert(publish(tmp_path / "in"), tmp_path / "m.gguf", "F16")
    reader = gguf.GGUFReader(tmp_path / "m.gguf")
    rows = {tensor.name: tensor.data for tensor in reader.tensors}
    assert list(rows["blk.0.attn_q.weight"][:4, 0]) == [0, 32, 1, 33]
    assert list(rows["blk.0.attn_k.weight"][64:68, 0]) == [64, 96, 65, 97]
    assert list(rows["blk.0.attn_v.weight"][:4, 0]) == [0, 1, 2, 3]
    assert reader.fields["tokenizer.ggml.tokens"].contents() == ["<end>", "a", "b", "ab"]
    assert reader.fields["tokenizer.ggml.merges"].contents() == ["a b"]
    assert reader.fields["tokenizer.chat_template"].contents() == "{{ own }}"


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), UsageError)],
)
def test_an_interruption_leaves_nothing(tmp_path, monkeypatch, fault, raised):
    def fail(_):
        raise fault

    monkeypatch.setattr(gguf.GGUFWriter, "write_tensors_to_file", fail)
    source = publish(tmp_path / "in")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(raised):
        convert(source, tmp_path / "m.gguf", "Q8_0")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_broken_download_names_the_fix(tmp_path, name):
    source = publish(tmp_path / "in")
    (source / name).write_bytes((source / name).read_bytes()[:-5])
    with pytest.raises(UsageError, match="download it again"):
        convert(source, tmp_path / "m.gguf", "F16")


def test_smollm3_is_joined_from_its_parts_with_its_added_tokens_and_template(tmp_path):
    source = publish(tmp_path / "in")
    added = [{"id": 4, "content": "<end>", "special": True}]
    added += [{"id": 5, "content": "<think>", "special": False}]
    vocabulary = {"vocab": {"a": 0, "b": 1, "c": 2, "ab": 3}, "merges": ["a b"]}
    files = {
        "config": {**CONFIG, "model_type": "smollm3"},
        "tokenizer": {"model": vocabulary, "added_tokens": added},
        "tokenizer_config": {"bos_token": None, "eos_token": "<end>"},
    }
    for name, value in files.items():
        (source / f"{name}.json").write_text(json.dumps(value), encoding="utf-8")
    (source / "chat_template.jinja").write_text("{{ third }}", encoding="utf-8")
    more = {"model.layers.0.mlp.up_proj.weight": np.ones((WIDTH, WIDTH), ml_dtypes.bfloat16)}
    save_file(more, source / "model-2.safetensors")
    convert(source, tmp_path / "m.gguf", "Q4_0")
    reader = gguf.GGUFReader(tmp_path / "m.gguf")
    fields = {name: field.contents() for name, field in reader.fields.items()}
    kinds = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    assert (kinds["token_embd.weight"], kinds["blk.0.ffn_up.weight"]) == ("Q8_0", "Q4_0")
    assert (fields["general.architecture"], fields["tokenizer.ggml.pre"]) == (
        "smollm3",
        "smaug-bpe",
    )
    assert fields["tokenizer.ggml.tokens"][4:] == ["<end>", "<think>"]
    assert fields["tokenizer.ggml.token_type"][3:] == [1, 3, 4]  # normal, control, user-defined
    assert fields["tokenizer.chat_template"] == "{{ third }}"
