"""T5, GPT-2 and Llama against Hugging Face's own. Tests marked `hub` download real weights."""

import io
import json
import re
import shutil
from pydoc_data.topics import topics

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from helpers import ROOT, python

import keras_transformer as kt

pytestmark = pytest.mark.peers
torch, transformers = (pytest.importorskip(name) for name in ("torch", "transformers"))
hub = pytest.importorskip("huggingface_hub")

PREFIX = "translate English to German:"
# Real English: the sentences of the standard library's manual that hold no code.
MANUAL = " ".join(" ".join(topics.values()).split())
SENTENCES = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{20,90}\.", MANUAL)))[:100]
FORMS = {
    "original": {},
    "gated": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
}


def make_t5(folder, **config):
    """Write a small model with seeded random weights, in shards. Returns it and its pieces."""
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*SENTENCES, PREFIX]),
        model_writer=proto,
        vocab_size=200,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        character_coverage=1.0,
        minloglevel=2,
    )
    sizes = {"vocab_size": 208, "d_model": 24, "d_kv": 8, "num_heads": 4, "d_ff": 32}
    sizes |= {"num_layers": 3, "num_decoder_layers": 2, "decoder_start_token_id": 0}
    sizes |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes | config)).eval()
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += 0.15 * torch.randn_like(tensor)
        model.shared.weight *= 0.3  # or it would only ever repeat its input
    model.save_pretrained(folder, max_shard_size="40KB")
    (folder / "spiece.model").write_bytes(proto.getvalue())
    return model, sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())


def padded(rows, value=0):
    return np.array([row + [value] * (max(map(len, rows)) - len(row)) for row in rows])


def assert_same_logits(ours, theirs, source, tolerance):
    target = np.roll(source, 1, axis=1)
    target[:, 0] = 0
    real = (target != 0) | (np.arange(target.shape[1]) == 0)
    with torch.no_grad():
        inputs = {"decoder_input_ids": torch.tensor(target)}
        expected = theirs(torch.tensor(source), torch.tensor(source != 0), **inputs).logits.numpy()
    np.testing.assert_allclose(ours((source, target))[real], expected[real], atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    make_t5(folder := tmp_path_factory.mktemp("t5"), **FORMS["gated"])
    return folder, kt.Translator.from_pretrained(folder, source_prefix=PREFIX)


@pytest.mark.parametrize("form", FORMS)
def test_a_t5_in_shards_gives_the_same_logits_and_text(form, cli, tmp_path):
    theirs, pieces = make_t5(tmp_path / "t5", **FORMS[form])
    assert len(list((tmp_path / "t5").glob("*.safetensors"))) > 1
    assert cli("import-hf", tmp_path / "t5", tmp_path / "ours", "--source-prefix", PREFIX)[0] == 0
    ours, texts = kt.Translator.load(tmp_path / "ours"), SENTENCES[:12]
    rows = pieces.encode([f"{PREFIX} {text}" for text in texts], add_eos=True)
    assert ours.tokenizer.encode(texts) == rows
    assert ours.tokenizer.encode(texts, target=True) == pieces.encode(texts, add_eos=True)
    assert_same_logits(ours.model, theirs, source := padded(rows), 1e-4)

    found = theirs.generate(
        torch.tensor(source),
        attention_mask=torch.tensor(source != 0),
        max_new_tokens=10,
        min_new_tokens=1,
        suppress_tokens=[0],
    )
    expected = [pieces.decode([i for i in row if 2 < i < 200]).strip() for row in found.tolist()]
    assert ours.translate(texts, 1, max_length=10) == expected and len(set(expected)) > 1


def test_an_imported_t5_is_like_any_other_model(gated, tmp_path):
    (_, imported), texts = gated, [*SENTENCES[:6], "", "The piñata of {name} is 犬 ~ here."]
    imported.save(tmp_path / "model")
    pairs = [(text, text.lower()) for text in SENTENCES]
    tuned = kt.train(
        pairs[8:], tmp_path / "tuned", valid_pairs=pairs[:8], init=tmp_path / "model", steps=20
    )
    sides = list(zip(*pairs[:8], strict=True))
    assert sum(tuned.score(*sides)) > sum(imported.score(*sides))
    assert tuned.tokenizer.source_prefix == PREFIX
    assert "".join(tuned.attention(texts[0], "a").source_tokens).startswith("▁translate")

    expected = tuned.translate(texts, 1, max_length=10)
    assert all(expected[-1].count(span) == 1 for span in ("piñata", "{name}", "犬", "~"))
    tuned.export(tmp_path / "served", beam_size=1, max_length=10)
    served = tf.saved_model.load(str(tmp_path / "served"))(texts)["translation"]
    assert [text.decode() for text in served.numpy()] == expected
    tuned.export(tmp_path / "ct2", "ctranslate2")  # each layer has its own biases by now
    assert kt.Translator.load(tmp_path / "ct2").translate(texts, 1, max_length=10) == expected
    output = python(ROOT / "examples" / "call_ctranslate2.py", tmp_path / "ct2", *texts[:6])
    assert [line[: len(x)] for line, x in zip(output.splitlines(), expected)] == expected[:6]  # noqa: B905


def test_a_t5_with_only_tokenizer_json(gated, refused, tmp_path):
    folder = shutil.copytree(gated[0], tmp_path / "t5")
    theirs = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=4)
    theirs.save_pretrained(folder)
    (folder / "spiece.model").unlink()
    ours = kt.Translator.from_pretrained(folder).tokenizer
    texts = [*SENTENCES, "  the ﬁrst\u00a0 ｏｎｅ "]
    assert ours.vocabulary == gated[1].tokenizer.vocabulary
    assert ours.encode(texts) == theirs(texts).input_ids
    assert ours.in_graph().encode(tf.constant(texts)).to_list() == ours.encode(texts)
    theirs.add_tokens(["Ä"])
    theirs.save_pretrained(folder)
    (folder / "spiece.model").unlink(missing_ok=True)
    assert "added tokens, such as 'Ä'" in refused("import-hf", folder, tmp_path / "ours")


def test_a_character_that_the_vocabulary_lacks_is_named(gated):
    tokenizer = kt.Translator.from_pretrained(gated[0]).tokenizer
    with pytest.warns(UserWarning, match="lacks 'ř', so it cannot write"):
        ids = tokenizer.encode(["the třee"], target=True)
    with pytest.warns(UserWarning, match="missing from 'the tee'"):
        tokenizer.decode(ids)


def test_what_cannot_be_imported_is_named(gated, refused, tmp_path):
    folder = shutil.copytree(gated[0], tmp_path / "odd")
    (shard := min(folder.glob("*.safetensors"))).unlink()
    assert f"it has no {shard.name}" in refused("import-hf", folder, tmp_path / "ours")
    for changes, named in [
        ({"model_type": "bart"}, ["bart, not marian or t5"]),
        ({"feed_forward_proj": "gated-tanh", "eos_token_id": 5}, ["tanh", "eos_token_id"]),
    ]:
        config = json.loads((gated[0] / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        message = refused("import-hf", folder, tmp_path / "ours")
        assert all(name in message for name in named) and not (tmp_path / "ours").exists()


def test_options_alone_make_a_llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "head_dim": 12}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    theirs = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).eval()
    ours = kt.LanguageModel(
        *(2, 32, 4, 40, 50),
        rotary=True,
        sinusoid_layout="none",
        num_kv_heads=2,
        head_dim=12,
        norm_first=True,
        norm_cls=kt.RMSNorm,
        use_bias=False,
        pad_id=None,
        feed_forward_cls=kt.GatedFeedForward,
        activation="silu",
        tie_embeddings="none",
    )
    ours.build()
    decoder = ours.decoder
    places = {"norm": decoder.final_norm}
    for i, layer in enumerate(decoder.layers):
        attention, network = layer.self_attention, layer.feed_forward
        parts = {f"self_attn.{x}_proj": getattr(attention, f"w{x}") for x in "qkv"}
        parts |= {"self_attn.o_proj": attention.dense, "mlp.down_proj": network.outer}
        parts |= {"mlp.gate_proj": network.inner, "mlp.up_proj": network.value}
        parts |= {"input_layernorm": layer.self_attention_norm}
        parts |= {"post_attention_layernorm": layer.feed_forward_norm}
        places |= {f"layers.{i}.{name}": part for name, part in parts.items()}
    ids = np.random.default_rng(0).integers(0, 50, (3, 30))
    with torch.no_grad():
        for name, part in places.items():
            weight = theirs.model.get_submodule(name).weight
            part.set_weights([weight.add_(0.1 * torch.randn_like(weight)).numpy().T])
        decoder.embedding.set_weights([theirs.model.embed_tokens.weight.numpy() / 32**0.5])
        ours.output_projection.set_weights([theirs.lm_head.weight.numpy()])
        expected = theirs(torch.tensor(ids)).logits.numpy()
    np.testing.assert_allclose(ours(ids), expected, atol=1e-4, rtol=0)

    cache = kt.KeyValueCache()
    parts = [ours(ids[:, :29], cache=cache), ours(ids[:, 29:], cache=cache)]
    np.testing.assert_allclose(np.concatenate(parts, 1), expected, atol=1e-4, rtol=0)
    assert {tuple(x.shape) for pair in cache.self_attention.entries for x in pair} == {
        (3, 2, 30, 12)
    }


def require(name):
    try:
        hub.hf_hub_download(name, "model.safetensors")
    except (OSError, hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
    assert len(SENTENCES) == 100


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_t5(name):
    require(name)
    ours = kt.Translator.from_pretrained(name, source_prefix=PREFIX)
    assert ours.metadata["license"] == "apache-2.0"
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer([f"{PREFIX} {text}" for text in SENTENCES], padding=True, return_tensors="pt")
    np.testing.assert_array_equal(padded(ours.tokenizer.encode(SENTENCES)), batch.input_ids)
    assert_same_logits(ours.model, theirs, batch.input_ids.numpy()[:8], 1e-3)
    found = theirs.generate(**batch, num_beams=1, max_new_tokens=32)
    expected = tokenizer.batch_decode(found, skip_special_tokens=True)
    same = sum(
        map(str.__eq__, ours.translate(SENTENCES, 1, max_length=32), map(str.strip, expected))
    )
    print(f"{name}: the same text for {same} of 100")
    assert same >= 98


@pytest.mark.hub
def test_real_gpt2():
    import gpt2

    require(gpt2.NAME)
    ours, tokenizer = gpt2.load()
    theirs = transformers.GPT2LMHeadModel.from_pretrained(gpt2.NAME).eval()
    prompts = [tokenizer.encode(text[:-1]).ids for text in SENTENCES]
    with torch.no_grad():
        expected = theirs(torch.tensor(prompts[:1])).logits.numpy()
    np.testing.assert_allclose(ours(np.array(prompts[:1])), expected, atol=1e-3, rtol=0)

    left = torch.tensor(padded([row[::-1] for row in prompts], -1)).flip(1)
    expected = theirs.generate(
        left.clamp(0), attention_mask=left >= 0, max_new_tokens=10, pad_token_id=gpt2.END
    )[:, -10:].numpy()
    found = kt.generate(ours, prompts, eos_id=gpt2.END, min_length=0, max_length=10).ids.numpy()
    same = (found == expected).all(axis=1).sum()
    print(f"distilgpt2: the same text for {same} of 100")
    assert same >= 98
