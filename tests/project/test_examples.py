"""Runs the examples, on tiny models made here and on a real one. They skip without torch."""

import importlib
import sys

import h5py
import hdf5plugin  # noqa: F401 - h5py reads zstd through it
import numpy as np
import pytest

import h5writerd
from harness import ROOT, ctl, ctl_json, run

EXAMPLES = ROOT / "examples"
TEXT = EXAMPLES / "demo.txt"
LINES = [line for line in TEXT.read_text().splitlines() if line]
REAL_MODEL = "distilbert/distilgpt2"


@pytest.fixture
def example(monkeypatch):
    """Runs an example in this process, so that torch is imported once."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name, *words: importlib.import_module(name).main([str(word) for word in words])


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch", reason="needs torch: scripts/setup model")
    # Beside other tests, its threads would spin while they wait for a core.
    torch.set_num_threads(1)
    return torch


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers", reason="needs transformers: scripts/setup model")


@pytest.fixture(scope="module")
def models(tmp_path_factory, torch, transformers):
    """The folders of two untrained GPT-2 models over the words of the text."""
    import tokenizers

    words = ["?", *sorted(set(TEXT.read_text().split()))]
    splitter = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "?")
    )
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="?")
    config = transformers.GPT2Config(
        vocab_size=len(words), n_positions=256, n_embd=16, n_layer=1, n_head=2
    )
    folders = [tmp_path_factory.mktemp("model") for _ in range(2)]
    for seed, folder in enumerate(folders):
        torch.manual_seed(seed)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folders


@pytest.fixture(scope="module")
def real_model(transformers):
    try:
        transformers.AutoConfig.from_pretrained(REAL_MODEL)
    except OSError as error:
        pytest.skip(f"needs {REAL_MODEL} from the model hub: {error}")
    return REAL_MODEL


@pytest.fixture
def job(models, path):
    return ["--model", models[0], "--text", TEXT, "--out", path, "--device", "cpu"]


@pytest.fixture
def logits_of(torch, transformers):
    def compute(folder, words):
        tokens = transformers.AutoTokenizer.from_pretrained(folder)(" ".join(words))["input_ids"]
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        return model(torch.tensor([tokens])).logits[0].detach()

    return compute


def test_the_demo_survives_its_kill():
    output = run(sys.executable, EXAMPLES / "demo.py").stdout
    assert "kill -9" in output
    assert "ok: 4 of 4 files are whole" in output
    assert "ok: it computed [3, 4, 5]" in output
    assert "ok: every value equals" in output


def test_the_demo_tells_a_whole_checkpoint_from_a_mixed_or_old_one(path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    judge = importlib.import_module("demo_any_script").judge
    with h5py.File(path, "w") as file:
        file["weights"], file["steps/1/loss"], file.attrs["step"] = np.ones((2, 3)), 1.0, 1
    assert judge(path, 1) == (True, "whole, at step 1")
    assert judge(path, 2) == (False, "LOST: it is back at step 1")
    with h5py.File(path, "a") as file:
        file["weights"][0] = 2
    is_whole, finding = judge(path, 1)
    assert not is_whole and "has weights of [1, 2]" in finding


def test_the_demo_survives_its_kill_with_a_real_model(example, real_model, capsys, monkeypatch):
    monkeypatch.setattr("demo.CONTEXT", 8)
    example("demo", "--model", real_model)
    output = capsys.readouterr().out
    assert "ok: it computed [3, 4, 5]" in output
    assert "ok: every value equals" in output


def test_a_real_models_stored_logits_predict_the_text(example, real_model, transformers, path):
    job = ["--model", real_model, "--text", TEXT, "--out", path, "--device", "cpu"]
    example("dump_logits", *job, "--context", 48, "--chunks", 2, "--dtype", "bfloat16")
    tokens = transformers.AutoTokenizer.from_pretrained(real_model)(TEXT.read_text())["input_ids"]
    following = np.reshape(tokens[1:97], (2, 48, 1))
    with h5py.File(path) as file:
        logits = file["logits"][:]
    ranks = (logits > np.take_along_axis(logits, following, -1)).sum(-1)
    assert np.isfinite(logits).all()
    assert np.median(ranks) < 100  # of 50,257 tokens
    assert ranks.max() > 0


def test_dump_logits_writes_the_layout_and_resumes(example, job, models, path, logits_of, capsys):
    words = TEXT.read_text().split()
    total = len(words) // 64
    example("dump_logits", *job, "--context", 64)
    ctl("resume", "--from", total - 2, "--store", path)
    example("dump_logits", *job, "--context", 64)
    assert f"; 2 of {total} chunks computed" in capsys.readouterr().out
    with pytest.raises(h5writerd.Mismatch):
        example("dump_logits", *job, "--context", 64, "--model", models[1])
    with h5py.File(path) as file:
        sizes = tuple(file.attrs[name] for name in ("total_chunks", "n_ctx", "n_vocab"))
        assert sizes == file["logits"].shape == (total, 64, len(set(words)) + 1)
        assert file["chunk_index"][:].tolist() == list(range(total))
        assert file["processed_chunks"][:].all()
        for i in (0, total - 1):
            expected = logits_of(models[0], words[i * 64 :][:64])
            np.testing.assert_allclose(file["logits"][i], expected, atol=1e-6)


def test_dump_logits_changes_its_length_but_never_its_chunks(example, job, path, tmp_path, capsys):
    job += ["--context", 16, "--dtype", "float16", "--compression", "zstd"]
    example("dump_logits", *job, "--chunks", 3)
    example("add_entropy", path)
    (other_text := tmp_path / "other.txt").write_text(f"word {TEXT.read_text()}")
    for words, cause in (
        (["--chunks", 2], "--chunks for 3 or more"),
        (["--chunks", 4, "--text", other_text], "other tokens in chunk 0"),
        (["--chunks", 4, "--dtype", "float32"], "float16"),
    ):
        with pytest.raises((ValueError, h5writerd.Mismatch), match=cause):
            example("dump_logits", *job, *words)
        assert ctl_json("status", "--store", path)["total"] == 3
    example("dump_logits", *job, "--chunks", 5)
    output = capsys.readouterr()
    assert "; 2 of 5 chunks computed" in output.out
    assert "still lack 2 chunks" in output.err
    ctl("resume", "--from", 3, "--store", path)
    example("dump_logits", *job, "--chunks", 3)
    with h5py.File(path) as file:
        assert file.attrs["h5writerd_complete"]
        assert (len(file["entropy"]), file["logits"].dtype) == (3, "float16")
        assert np.isfinite(file["logits"]).all()


def test_dump_logits_extends_a_run_with_the_first_releases_fingerprint(example, job, models, path):
    dump_logits = importlib.import_module("dump_logits")
    model = dump_logits.Model(str(models[0]))
    shape, windows = (2, 16, model.vocabulary), model.windows(TEXT.read_text(), 16)[:2]
    fingerprint = {"model": model.name, "shape": shape, "tokens": dump_logits.digest(windows)}
    with h5writerd.open(path, fingerprint=fingerprint) as store:
        dump_logits.declare(store, shape)
        dump_logits.fill(store, lambda _: np.zeros(shape[1:]))
    with pytest.raises(h5writerd.Mismatch):
        example("dump_logits", *job, "--context", 8)
    example("dump_logits", *job, "--context", 16, "--chunks", 3)
    with h5py.File(path) as file:
        assert [chunk.any() for chunk in file["logits"]] == [False, False, True]


def test_compare_models_goes_on_with_longer_runs_of_one_text(example, job, models, tmp_path):
    base, other, shifted, out, text = (tmp_path / str(n) for n in range(5))
    text.write_text(f"word {TEXT.read_text()}")
    job += ["--context", 16]
    for lengths in ((2, 3), (4, 3)):
        for dump, model, length in zip((base, other), models, lengths, strict=True):
            example("dump_logits", *job, "--model", model, "--chunks", length, "--out", dump)
        example("compare_models", "--follow", base, other, "--out", out)
        with h5py.File(out) as file:
            assert len(file["kl"]) == min(lengths) and (file["kl"][:] > 0).all()
    example("dump_logits", *job, "--text", text, "--chunks", 1, "--out", shifted)
    with pytest.raises(ValueError, match="different tokens"):
        example("compare_models", "--follow", base, shifted, "--out", out)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("word".encode("utf-16"), "UTF-8"), ("word".encode("utf-16-le"), "UTF-8"), (b"\n", "no text")],
)
def test_dump_logits_names_what_is_wrong_with_a_text(tmp_path, path, content, cause):
    text = tmp_path / "text"
    text.write_bytes(content)
    words = ["--model", tmp_path, "--text", text, "--out", path]
    message = run(sys.executable, EXAMPLES / "dump_logits.py", *words, status=1).stderr
    assert message.startswith(f"dump_logits.py: {text}")
    assert cause in message
    assert not path.exists()


def test_distill_topk_stores_each_lines_best_tokens(example, job, models, path, logits_of):
    example("distill_topk", *job, "-k", 4)
    top = logits_of(models[0], LINES[2].split()).log_softmax(-1).topk(4)
    with h5py.File(path) as file:
        assert np.diff(file["tokens_spans"]).ravel().tolist() == [len(n.split()) for n in LINES]
        for name, expected in (("top_ids", top.indices), ("top_logprobs", top.values.half())):
            start, stop = file[f"{name}_spans"][2]
            np.testing.assert_array_equal(file[name][start:stop], expected)


def test_embed_sentences_finds_its_total_and_resumes(example, job, path):
    example("embed_sentences", *job, "--batch", 4)
    with h5py.File(path) as file:
        first = file["embeddings"][:]
    assert first.shape == (len(TEXT.read_text().splitlines()), 16)
    np.testing.assert_allclose(np.linalg.norm(first[::2], axis=1), 1, rtol=1e-5)
    ctl("resume", "--from", 2, "--store", path)
    example("embed_sentences", *job, "--batch", 4)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["embeddings"], first)
        assert file.attrs["h5writerd_complete"]
    ctl("resume", "--from", 1, "--store", path)
    example("embed_sentences", *job, "--batch", 3)
    with h5py.File(path) as file:
        np.testing.assert_allclose(file["embeddings"], first, atol=1e-5)
        assert file.attrs["h5writerd_complete"]


def test_compare_models_keeps_only_the_latest_logits(example, job, models, path, torch):
    recent = path.with_name("recent.h5")
    example("compare_models", *job, "--other", models[1], "--recent", recent, "--context", 64)
    with h5py.File(path) as results, h5py.File(recent) as logits:
        total = len(results["kl"])
        assert logits.attrs["h5writerd_missing"].tolist() == [0, total - 3]
        p, q = (
            torch.distributions.Categorical(logits=torch.tensor(logits[name][-1]))
            for name in ("base", "other")
        )
        np.testing.assert_allclose(results["kl"][-1], torch.distributions.kl_divergence(p, q), 0.01)
        assert (results["kl"][:] > 0).all()


def test_train_slices_learns_through_dataloader_workers(example, torch, path, capsys):
    with h5writerd.open(path) as store:
        for i in range(4):
            store.put(i, logits=np.tile(np.linspace(0, 9, 500, dtype="f4"), (100, 1)))
    example("train_slices", path, "--steps", 30, "--workers", 2)
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 2
