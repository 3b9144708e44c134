import hashlib
import random
import subprocess
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import gguf
import huggingface_hub
import numpy
import pytest

import bench
from kestrel_bench import main
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Model, ModelChoice
from kestrel_bench.models import convert, embedded, engines, files, hardware
from kestrel_bench.models.gguf_info import read_info

BIG, SMALL = "unsloth/Qwen3.5-27B-GGUF", "unsloth/Qwen3.5-4B-GGUF"
SMOL, SMOL2 = "HuggingFaceTB/SmolLM3-3B", "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def write_gguf(path, context=32768, layers=2, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(context)
    writer.add_block_count(layers)
    for name, value in fields.items():
        writer.add_uint32(f"llama.{name}", value)
    writer.add_embedding_length(64)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_token_list([str(token) for token in range(1100)])
    writer.add_chat_template("{{ messages }}")
    writer.add_tensor("weights", numpy.ones((8, 32), "float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """A hub that has the repositories in `repos`, and an empty cache."""
    hub = SimpleNamespace(repos={}, size=2_000_000, downloads=[])

    def listing(repo):
        if repo not in hub.repos:
            refusal = OSError("Forbidden\nand many more lines")
            refusal.response = SimpleNamespace(status_code=403)
            raise refusal
        return hub.repos[repo]

    def metadata(repo):
        listing(repo)
        return SimpleNamespace(size=hub.size)

    def download(repo, file, local_dir):
        hub.downloads.append(file)
        write_gguf(Path(local_dir, file))

    monkeypatch.setenv("KESTREL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
    monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda repo, file: repo)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(convert, "convert", lambda source, target, quant: write_gguf(target))
    monkeypatch.setattr(files.importlib.util, "find_spec", lambda name: True)
    monkeypatch.setattr(hardware, "memory", lambda: 16 << 30)
    return hub


def refusal(model):
    with pytest.raises(UsageError) as raised:
        files.resolve(str(model), print)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("gpu", "repos", "name", "why"),
    [
        (24e9, [BIG, SMALL, SMOL], "Qwen3.5-27B-Q4_K_M", "the GPU has 24.0 GB"),
        (12e9, [BIG, SMALL, SMOL], "Qwen3.5-4B-Q4_K_M", "needs a GPU"),
        (0, [BIG, SMALL, SMOL], "Qwen3.5-4B-Q4_K_M", "needs a GPU"),
        (24e9, [SMALL, SMOL], "Qwen3.5-4B-Q4_K_M", f"{BIG} (HTTP 403)"),
        (24e9, [SMOL], "SmolLM3-3B-Q4_0", f"{SMALL} (HTTP 403)"),
    ],
)
def test_auto_takes_the_best_that_it_can_and_says_why(hub, gpu, repos, name, why):
    hub.repos, said = dict.fromkeys(repos), []
    assert files.resolve("auto", said.append, int(gpu)).name == name
    assert why in " ".join(said)
    assert any(line.startswith("Downloading") and " GB)" in line for line in said)


def test_a_named_model_is_never_swapped(hub):
    hub.repos = {SMALL: None, SMOL: None}
    assert "HTTP 403" in refusal("Qwen3.5-27B")
    assert not hub.downloads


@pytest.mark.parametrize("model", ["auto", "QWEN3.5-4b", "smollm2-1.7b", "some/repo:q8_0"])
def test_a_cached_model_needs_no_hub(hub, model):
    hub.repos = {SMALL: None, SMOL2: None, "some/repo": ["m.Q8_0.gguf"]}
    first = files.resolve(model, print)
    hub.repos = {}
    assert files.resolve(model, print) == first


def test_without_the_embedded_engine_smollm2_is_converted_to_eight_bits(hub, monkeypatch):
    hub.repos = {SMOL2: None}
    monkeypatch.setattr(files.importlib.util, "find_spec", lambda name: None)
    assert files.resolve("smollm2-1.7b", print).name.endswith("Q8_0")


def test_what_a_killed_conversion_left_goes_with_the_download(hub, monkeypatch):
    def killed(source, target, quant):
        write_gguf(source / ".converting-1" / "weights.part")
        raise KeyboardInterrupt

    hub.repos = {SMOL: None}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(convert, "convert", killed)
        files.resolve("smollm3-3b", print)
    assert files.resolve("smollm3-3b", print).name == "SmolLM3-3B-Q4_0"
    assert not list(files.cache_folder().rglob("*.part"))


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_interrupted_download_leaves_nothing(hub, monkeypatch, error):
    def interrupted(repo, file, local_dir):
        write_gguf(Path(local_dir, ".cache", "huggingface", "download", "a.1234.incomplete"))
        raise error

    hub.repos = {SMALL: None}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", interrupted)
    with pytest.raises((KeyboardInterrupt, UsageError)):
        files.resolve("qwen3.5-4b", print)
    assert not list(files.cache_folder().rglob("*.incomplete"))


def test_what_a_killed_download_left_is_removed_before_the_disk_is_measured(hub, monkeypatch):
    left = write_gguf(files.cache_folder() / SMALL.replace("/", "--") / ".cache" / "a.incomplete")
    hub.repos = {SMALL: None}
    monkeypatch.setattr(
        files.shutil, "disk_usage", lambda _: SimpleNamespace(free=0 if left.exists() else 10**9)
    )
    assert files.resolve("qwen3.5-4b", print).path.exists()


def test_the_recurrent_state_of_qwen35_27b_is_150_mebibytes(tmp_path):
    sizes = {"inner_size": 6144, "state_size": 128, "group_count": 16, "conv_kernel": 4}
    fields = {f"ssm.{name}": size for name, size in sizes.items()}
    path = write_gguf(tmp_path / "m.gguf", layers=64, full_attention_interval=4, **fields)
    assert round(read_info(path).state_bytes / 2**20) == 150
    assert read_info(write_gguf(path)).state_bytes == 0


def test_a_quantisation_is_matched_whole(hub):
    hub.repos = {"a/b": ["mmproj-F16.gguf", "m-BF16.gguf", "m-Q4_K_M.gguf", "model-F16.gguf"]}
    assert files.resolve("a/b:f16", print).name == "model-F16"
    assert "choose one of BF16, F16, Q4_K_M" in refusal("a/b:Q4_K")


def test_a_quantisation_that_cannot_be_made_lists_those_that_can(hub):
    assert "Q4_K_M, Q8_0, F16" in refusal("smollm3-3b:Q3")
    assert not hub.downloads


def test_a_split_model_is_fetched_whole_even_after_an_interruption(hub):
    names = [f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    hub.repos = {"a/b": names}
    first = files.resolve("a/b:Q8_0", print)
    assert (first.name, hub.downloads) == ("m-Q8_0", names)
    second = first.path.with_name(Path(names[1]).name)
    assert files.resolve(str(second), print) == first
    second.unlink()
    assert second.name in refusal(first.path)
    assert files.resolve("a/b:Q8_0", print) == first


def test_too_little_memory_or_disk_stops_a_download_before_it_starts(hub, monkeypatch):
    hub.repos, hub.size = {BIG: None}, 10**13
    assert "of memory" in refusal("qwen3.5-27b")
    hub.size = 10**9
    monkeypatch.setattr(files.shutil, "disk_usage", lambda folder: SimpleNamespace(free=10**8))
    assert "1.0 GB of disk" in refusal("qwen3.5-27b")
    assert not hub.downloads


def test_a_cache_that_cannot_be_written_gets_one_line(hub, tmp_path):
    hub.repos = {SMALL: None}
    (tmp_path / "cache").touch()
    assert "KESTREL_CACHE" in refusal("qwen3.5-4b")


def test_a_wrong_name_or_file_gets_one_line(tmp_path):
    (tmp_path / "page.gguf").write_bytes(b"<html>")
    assert "not a GGUF file" in refusal(tmp_path / "page.gguf")
    assert "no model file" in refusal(tmp_path / "absent.gguf")
    for name in ("qwen3:8b", "a/b", "../..:Q8_0", "~nobody_at_all/x", "x" * 5000, tmp_path):
        assert "smollm2-135m" in refusal(name)


def test_the_header_is_read(tmp_path):
    info = read_info(write_gguf(tmp_path / "m.gguf"))
    assert (info.context, info.template) == (32768, "{{ messages }}")
    assert info.bytes_per_token == 2 * 2 * 16 * 2 * 2


def test_a_file_cut_anywhere_is_refused_and_a_damaged_one_never_crashes(tmp_path):
    path, rng = write_gguf(tmp_path / "m.gguf"), random.Random(0)
    whole = path.read_bytes()
    for length in [0, 4, len(whole) - 1, *rng.sample(range(len(whole)), 100)]:
        path.write_bytes(whole[:length])
        assert "download it again" in refusal(path)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.choice([rng.randrange(400), -rng.randrange(1024, 1200)])] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            assert read_info(path).size == len(whole)
        except UsageError as error:
            assert str(path) in str(error)


def test_the_hash_is_remembered_until_the_file_changes(tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    first = files.resolve(str(path), print).sha256
    assert first == hashlib.sha256(path.read_bytes()).hexdigest()
    (note,) = (tmp_path / "cache" / "hashes").iterdir()
    note.write_text(note.read_text("utf-8").replace(first, "remembered"), "utf-8")
    assert files.resolve(str(path), print).sha256 == "remembered"
    path.write_bytes(path.read_bytes() + b"\0")
    assert files.resolve(str(path), print).sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(("visible", "names"), [(None, ["A", "B"]), ("1", ["B"]), ("", [])])
def test_gpus_are_those_that_the_driver_lists_and_cuda_may_see(monkeypatch, visible, names):
    listed = SimpleNamespace(stdout="0, GPU-aa, 24564, A\n1, GPU-bb, [N/A], B\n")
    monkeypatch.setattr(hardware.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: listed)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu["name"] for gpu in hardware.describe()["gpus"]] == names


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"base_url": "", "engine": "embedded"}, "drop either"),
        ({"base_url": "", "ctx": 4096}, "set its context there"),
        ({"exact": True, "jobs": 2}, "one call at a time"),
        ({"engine": "llama-server", "ctx": 10**9}, "of memory"),
        ({"ctx": 10**9 + 1}, "at most"),
        ({"ctx": 10**9}, "of memory"),
    ],
)
def test_flags_that_cannot_be_met_get_one_line(monkeypatch, tmp_path, choice, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    choice = ModelChoice(str(write_gguf(tmp_path / "m.gguf", context=10**9)), **choice)
    with pytest.raises(UsageError, match=message), engines.open_model(choice, print):
        pass


@pytest.mark.parametrize(
    ("gpus", "on_gpu", "vector", "warning"),
    [
        (0, 0, True, None),
        (1, 30, False, None),
        (1, 0, True, "sits idle"),
        (1, 12, True, "partly on the CPU"),
        (0, 0, False, "without vector instructions"),
    ],
)
def test_a_run_says_its_engine_and_warns_of_wasted_hardware(
    monkeypatch, tmp_path, gpus, on_gpu, vector, warning
):
    details = {"gpu_layers": on_gpu, "layers": 30, "vector_instructions": vector}
    model, said = Model("m", "embedded", {}, details, 8192, 1, dict), []
    monkeypatch.setattr(embedded, "open_embedded", lambda *args: nullcontext(model))
    monkeypatch.setattr(hardware, "gpus", lambda: [hardware.Gpu("A", 8 << 30)] * gpus)
    monkeypatch.setattr(engines, "_usable_gpu_memory", lambda binary: 0)
    choice = ModelChoice(str(write_gguf(tmp_path / "m.gguf")), engine="embedded")
    with engines.open_model(choice, said.append):
        assert f"Engine: embedded, model m, {on_gpu} of 30 layers on the GPU" in said[1]
        assert [warning in line for line in said[2:]] == ([True] if warning else [])


@pytest.mark.parametrize("flag", ["--jobs=0", "--ctx=255", "--engine=ollama"])
def test_a_bad_value_is_refused_by_its_flag(tmp_path, capsys, flag):
    assert main(bench.EXPERIMENT, ["--results", str(tmp_path), flag]) == 2
    assert flag.partition("=")[0] in capsys.readouterr().err
