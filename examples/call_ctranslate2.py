"""Call a CTranslate2 export. This does not need TensorFlow.

python examples/call_ctranslate2.py ct2_model "A sentence." "Another one."
"""

import sys

import ctranslate2
import sentencepiece

from keras_transformer import Preparation

folder, *sentences = sys.argv[1:]
source = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/source.spm")
target = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/target.spm")
translator = ctranslate2.Translator(folder)


def translate(texts):
    pieces = source.encode(texts, out_type=str)
    results = translator.translate_batch(pieces, beam_size=1, max_batch_size=64, use_vmap=True)
    return [target.decode(result.hypotheses[0]) for result in results]


for translation in Preparation.load(folder).translate(sentences, translate):
    print(translation)
