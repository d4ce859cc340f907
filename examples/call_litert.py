"""Call a LiteRT export. This does not need TensorFlow.

python examples/call_litert.py litert_model "A sentence." "Another one."
"""

import json
import sys
from pathlib import Path

import numpy as np
import sentencepiece
from ai_edge_litert.interpreter import Interpreter

from keras_transformer import Preparation

folder, *sentences = sys.argv[1:]
source = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/source.spm")
target = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/target.spm")
tokens = json.loads(Path(folder, "tokens.json").read_text())
pieces, pad_id, eos_id = tokens["pieces"], tokens["pad_id"], tokens["eos_id"]
id_of = {piece: index for index, piece in enumerate(pieces)}

model = Interpreter(f"{folder}/model.tflite").get_signature_runner()
length = model.get_input_details()["source_ids"]["shape"][1]


def translate(sentence):
    ids = [id_of.get(piece, tokens["unk_id"]) for piece in source.encode(sentence, out_type=str)]
    if len(ids) >= length:
        sys.exit(f"This export takes at most {length - 1} pieces, and a sentence has {len(ids)}.")
    padded = np.int32([ids + [eos_id] + [pad_id] * (length - len(ids) - 1)])
    output = model(source_ids=padded)["ids"][0]
    return target.decode([pieces[i] for i in output if i not in (pad_id, eos_id)])


for translation in Preparation.load(folder).translate(sentences, lambda x: [*map(translate, x)]):
    print(translation)
