"""A 3 MB model with Qwen3.5's architecture, template and the first 16,000 of its tokens.

The weights are random but for a few. Given tools and no result yet, it calls load_skill for
"shipping", and then wants to go on in prose or, failing that, to call again. Otherwise it says
"ANSWER: 4".
"""

import gguf
import numpy as np

# In the vocabulary's spelling, where Ċ is a line break and Ġ a space.
ANSWER = "ANSWER:Ġ4"
CALL = "Ċ<function=load_skill>Ċ<parameter=name>ĊshippingĊ</parameter>Ċ</function>Ċ"
VALUE = "shippingĊ</parameter>"  # for when a grammar leads it into another tool's call
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
WIDTH, HEADS, LAYERS, STATE, VALUES = 32, 2, 4, 128, 2
SIZES = {
    "context_length": 262144,
    "embedding_length": WIDTH,
    "block_count": LAYERS,
    "feed_forward_length": WIDTH,
    "attention.head_count": HEADS,
    "attention.head_count_kv": HEADS,
    "attention.key_length": WIDTH,
    "attention.value_length": WIDTH,
    "rope.dimension_count": 8,
    "full_attention_interval": LAYERS,
    "ssm.conv_kernel": 4,
    "ssm.state_size": STATE,
    "ssm.group_count": 1,
    "ssm.time_step_rank": VALUES,
    "ssm.inner_size": STATE * VALUES,
}
# What a dimension stands for: a constant, the last token, or something seen earlier in the prompt.
ONE, START, OPENED, CALLED, CLOSED, LINE, RESULT, HAS_TOOLS, HAS_RESULT = range(9)


def write(source, target):
    """Write the model to `target`, from the vocabulary and template in llama.cpp's `source`."""
    fields = gguf.GGUFReader(source / "models" / "ggml-vocab-qwen35.gguf").fields
    plain = fields["tokenizer.ggml.tokens"].contents(slice(16000))
    known, merges = set(plain), fields["tokenizer.ggml.merges"].contents(slice(16000))
    tokens = [*plain, ANSWER, CALL, VALUE, *CONTROL, *TAGS]
    writer = gguf.GGUFWriter(target, "qwen35")
    for name, size in SIZES.items():
        writer.add_uint32(f"qwen35.{name}", size)
    writer.add_array("qwen35.rope.dimension_sections", [2, 1, 1, 0])
    writer.add_rope_freq_base(1e7)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * (len(plain) + 3) + [3] * len(CONTROL) + [4] * len(TAGS))
    writer.add_token_merges([m for m in merges if {*m.split(" "), m.replace(" ", "")} <= known])
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_pad_token_id(tokens.index("<|endoftext|>"))
    writer.add_add_bos_token(False)
    template = source / "models" / "templates" / "Qwen3.5-4B.jinja"
    writer.add_chat_template(template.read_text(encoding="utf-8"))
    for name, weights in {**_next_token(tokens), **_layers()}.items():
        kind = np.float32 if len(weights) < 1000 else np.float16
        writer.add_tensor(name, np.asarray(weights, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _next_token(tokens):
    at = tokens.index
    embedding, output = np.zeros((2, len(tokens), WIDTH))
    embedding[:, ONE] = 1
    output[:, ONE] = [-5 if "Ċ" in token else 0.01 * min(len(token), 20) for token in tokens]
    output[[at("<|im_end|>"), at(VALUE)], ONE] = 15, 14
    embedding[at("<tool_response>"), RESULT] = 1
    for last, dimension, following in [
        ("ĊĊ", START, ANSWER),
        ("<tool_call>", OPENED, CALL),
        (CALL, CALLED, "</tool_call>"),
        ("</tool_call>", CLOSED, "Ċ"),
        ("Ċ", LINE, "The"),
    ]:
        embedding[at(last), dimension], output[at(following), dimension] = 1, 30
    output[at("<tool_call>"), [ONE, START, LINE, HAS_TOOLS, HAS_RESULT]] = -2, 30, 15, 5, -10
    return {
        "token_embd.weight": embedding,
        "output.weight": output,
        "output_norm.weight": np.ones(WIDTH),
    }


def _layers():
    rng, inner, mixed = np.random.default_rng(0), STATE * VALUES, STATE * (2 + VALUES)

    def small(*shape):
        return rng.normal(0, 1e-3, shape)

    common = {f"{name}_norm.weight": np.ones(WIDTH) for name in ("attn", "post_attention")}
    common |= {f"ffn_{name}.weight": small(WIDTH, WIDTH) for name in ("gate", "up", "down")}
    recurrent = {
        "attn_qkv.weight": small(mixed, WIDTH),
        "attn_gate.weight": small(inner, WIDTH),
        "ssm_conv1d.weight": small(mixed, 4),
        "ssm_dt.bias": np.zeros(VALUES),
        "ssm_a": -np.ones(VALUES),
        "ssm_beta.weight": small(VALUES, WIDTH),
        "ssm_alpha.weight": small(VALUES, WIDTH),
        "ssm_norm.weight": np.ones(STATE),
        "ssm_out.weight": small(WIDTH, inner),
    }
    return {
        f"blk.{layer}.{name}": weights
        for layer, own in enumerate([*[recurrent] * (LAYERS - 1), _attention()])
        for name, weights in (common | own).items()
    }


def _attention():
    """One head looks for a call's tag anywhere in the prompt, and the other for a result's."""
    query, output = np.zeros((2 * HEADS * WIDTH, WIDTH)), np.zeros((WIDTH, HEADS * WIDTH))
    key, value = np.zeros((2, HEADS * WIDTH, WIDTH))
    for head, (seen, flag) in enumerate([(OPENED, HAS_TOOLS), (RESULT, HAS_RESULT)]):
        start = head * WIDTH
        query[2 * start + WIDTH - 1, ONE] = key[start + WIDTH - 1, seen] = value[start, seen] = 1
        output[flag, start] = 0.5
    return {
        "attn_q.weight": query,
        "attn_k.weight": key,
        "attn_v.weight": value,
        "attn_output.weight": output,
        "attn_q_norm.weight": np.full(WIDTH, 3.0),
        "attn_k_norm.weight": np.ones(WIDTH),
    }
