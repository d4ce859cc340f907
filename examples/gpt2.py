"""Load distilgpt2 into our layers, and stream what it writes.

pip install huggingface-hub safetensors tokenizers
python examples/gpt2.py "The Transformer is"
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer, decoders

import keras_transformer as kt

NAME, END = "distilbert/distilgpt2", 50256


def load():
    options = {"norm_first": True, "norm_epsilon": 1e-5, "activation": kt.gelu_tanh, "pad_id": None}
    model = kt.LanguageModel(6, 768, 12, 3072, 50257, embedding_cls=kt.LearnedEmbedding, **options)
    model.build()
    tensors, decoder = load_file(hf_hub_download(NAME, "model.safetensors")), model.decoder

    def stored(name, kinds=("weight", "bias")):
        return [tensors[f"transformer.{name}.{kind}"] for kind in kinds]

    decoder.embedding.set_weights(stored("wte", ["weight"]) + stored("wpe", ["weight"]))
    decoder.final_norm.set_weights(stored("ln_f"))
    for i, layer in enumerate(decoder.layers):
        attention = layer.self_attention
        kernels, biases = (np.split(x, 3, axis=-1) for x in stored(f"h.{i}.attn.c_attn"))
        for j, linear in enumerate([attention.wq, attention.wk, attention.wv]):
            linear.set_weights([kernels[j], biases[j]])
        attention.dense.set_weights(stored(f"h.{i}.attn.c_proj"))
        layer.self_attention_norm.set_weights(stored(f"h.{i}.ln_1"))
        layer.feed_forward.inner.set_weights(stored(f"h.{i}.mlp.c_fc"))
        layer.feed_forward.outer.set_weights(stored(f"h.{i}.mlp.c_proj"))
        layer.feed_forward_norm.set_weights(stored(f"h.{i}.ln_2"))
    return model, Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))


if __name__ == "__main__":
    (model, tokenizer), text = load(), decoders.DecodeStream()
    print(prompt := " ".join(sys.argv[1:]) or "The Transformer is", end="")
    ids = [tokenizer.encode(prompt).ids]
    for token in kt.stream(model, ids, eos_id=END, sample=True, top_p=0.9, max_length=40):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()
