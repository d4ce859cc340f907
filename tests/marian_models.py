"""Marian models in Hugging Face's layout, with seeded random weights."""

import io
import json

import sentencepiece
import torch
import transformers


def make_marian(folder, pairs, pieces=300, vocab_size=None, **config):
    """Write a model and its tokenizer to `folder`, and return both."""
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = ["</s>", "<unk>", ">>deu<<", ">>fra<<"]
    for name, texts in zip(("source", "target"), zip(*pairs, strict=True), strict=True):
        proto = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=proto,
            vocab_size=pieces,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        (folder / f"{name}.spm").write_bytes(proto.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
        vocabulary += sorted(
            set(processor.id_to_piece(list(range(3, len(processor))))) - set(vocabulary)
        )
    vocabulary += [f"▁unused{i}" for i in range((vocab_size or 0) - len(vocabulary) - 1)] + [
        "<pad>"
    ]
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(vocabulary)}))
    (folder / "README.md").write_text("---\ntags:\n- translation\nlicense: cc-by-4.0\n---\n")

    pad_id = len(vocabulary) - 1
    sizes = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "init_std": 0.15}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
    torch.manual_seed(0)
    model = transformers.MarianMTModel(
        transformers.MarianConfig(
            vocab_size=len(vocabulary),
            pad_token_id=pad_id,
            decoder_start_token_id=pad_id,
            eos_token_id=0,
            forced_eos_token_id=None,
            scale_embedding=True,
            activation_function="swish",
            max_position_embeddings=512,
            **sizes | config,
        )
    ).eval()
    with torch.no_grad():
        for tensor in (*model.parameters(), model.final_logits_bias[0]):
            if tensor.ndim == 1:  # biases and norms
                tensor += 0.05 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    return model, transformers.MarianTokenizer(*files)


def use_pytorch_weights(folder, model):
    """Replace model.safetensors by pytorch_model.bin."""
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
